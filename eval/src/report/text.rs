//! Lays out lines, lists and tables so that all of their text fits the terminal.

use anstyle::Style;

use super::contest::NO_BREAK;
use super::tables::Table;

/// The longest line, however wide the terminal is.
const WIDEST: usize = 100;
/// The space before each column.
const GAP: usize = 2;
pub const HEADING: Style = Style::new().bold().underline();
pub const STRONG: Style = Style::new().bold();

/// Styled lines. What is put in them cannot steer the terminal.
pub struct Text {
    lines: String,
    width: usize,
}

impl Default for Text {
    /// For a terminal as wide as `COLUMNS` says, or else as standard output is.
    fn default() -> Self {
        let given = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
        let measured = || Some(console::Term::stdout().size_checked()?.1.into());
        Self::new(given.or_else(measured).unwrap_or(WIDEST).clamp(20, WIDEST))
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.lines
    }
}

fn width_of(cell: &str) -> usize {
    cell.chars().count()
}

impl Text {
    fn new(width: usize) -> Self {
        let lines = String::new();
        Self { lines, width }
    }

    pub fn line(&mut self, style: Style, line: &str) {
        self.wrap(style, &line.replace('\n', " "), ["", ""]);
    }

    /// A word that is wider than a line, such as a path, stays whole.
    fn wrap(&mut self, style: Style, text: &str, [first, rest]: [&str; 2]) {
        let layout = textwrap::Options::new(self.width)
            .initial_indent(first)
            .subsequent_indent(rest)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(text, layout) {
            let line = line.trim_end().replace(char::is_control, " ");
            self.lines += &format!("{style}{}{style:#}\n", line.replace(NO_BREAK, " "));
        }
    }

    pub fn gap(&mut self) {
        if !self.lines.is_empty() {
            self.lines.push('\n');
        }
    }

    /// Names in one column, and their values wrapped in another.
    pub fn pairs(&mut self, pairs: &[(&str, String)]) {
        let widths = pairs.iter().map(|(name, _)| width_of(name));
        let widest = widths.max().unwrap_or(0).min(self.width / 2);
        for (name, value) in pairs {
            let (first, rest) = (format!("  {name:widest$}  "), " ".repeat(widest + 2 * GAP));
            self.wrap(Style::new(), value, [&first, &rest]);
        }
    }

    /// Columns that do not fit go on in another block below, which has the names again. Where not
    /// even one fits beside the names, each row is a list.
    pub fn table(&mut self, table: &Table) {
        if table.is_empty() {
            return;
        }
        let widest = |column: usize| table.rows.iter().map(|row| width_of(&row[column])).max();
        let widths = Vec::from_iter((0..table.rows[0].len()).filter_map(widest));
        let span = |widths: &[usize]| widths.iter().map(|width| width + GAP).sum::<usize>();
        let (names, figures) = widths.split_at(table.names);
        let room = self.width.saturating_sub(span(names));
        if figures.iter().any(|width| width + GAP > room) {
            return self.lists(table);
        }
        let mut start = table.names;
        while start < widths.len() {
            let fits = |&end: &usize| span(&widths[start..end]) <= room;
            let end = (start..=widths.len()).rfind(fits).unwrap_or(widths.len());
            self.gap();
            for (index, row) in table.rows.iter().enumerate() {
                let names = (0..table.names).map(|at| format!("  {:<1$}", row[at], widths[at]));
                let figures = (start..end).map(|at| format!("  {:>1$}", row[at], widths[at]));
                let style = if index == 0 { STRONG } else { Style::new() };
                self.line(style, &String::from_iter(names.chain(figures)));
            }
            start = end;
        }
    }

    fn lists(&mut self, table: &Table) {
        for row in &table.rows[1..] {
            self.gap();
            self.line(STRONG, &row[..table.names].join(", "));
            let cells = table.rows[0].iter().zip(row).skip(table.names);
            self.pairs(&Vec::from_iter(
                cells.map(|(title, cell)| (&**title, cell.clone())),
            ));
        }
    }
}

#[test]
fn every_cell_of_a_table_is_shown_at_any_width() {
    let mut table = Table::new(
        2,
        ["Link", "Mapping", "Wall time", "Copies", "Registrations"],
    );
    let row = ["shm", "eager-limit=4194304", "1.25 s", "1,234,567", "812"];
    table.rows.push(row.map(String::from).into());
    for width in 26..=WIDEST {
        let mut text = Text::new(width);
        text.table(&table);
        let text = String::from(text)
            .replace(&format!("{STRONG}"), "")
            .replace(&format!("{STRONG:#}"), "");
        assert!(text.lines().all(|line| width_of(line) <= width), "{text}");
        let mut cells = table.rows[0][2..].iter().chain(&table.rows[1]);
        assert!(cells.all(|cell| text.contains(cell)), "{text}");
    }
}
