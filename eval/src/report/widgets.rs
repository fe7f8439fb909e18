//! The frames that every section of the page is made of.

use maud::{Markup, html};

use super::tables::Table;

/// A box with a title, and a `note` beside that.
pub fn panel_of(title: &str, note: Markup, body: Markup) -> Markup {
    html! { figure { figcaption { b { (title) } " " span.quiet { (note) } } (body) } }
}

pub fn table(table: &Table) -> Markup {
    html! {
        .scroll {
            table.grid {
                @for (index, row) in table.rows.iter().enumerate() {
                    tr {
                        @for (column, cell) in row.iter().enumerate() {
                            @let is_name = column < table.names;
                            @if index == 0 { th.name[is_name] { (cell) } } @else { td.name[is_name] { (cell) } }
                        }
                    }
                }
            }
        }
    }
}
