//! Reads a crate's modules, and works out which imports which. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs, iter};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, Meta, UseTree};

use crate::Result;

/// The segments of a path. A module is known by its path from the crate's root.
type Segments = Vec<String>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place<'a> {
    file: &'a Path,
    line: usize,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

/// Something in the module `from` names something in its sibling `to`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import<'a> {
    pub place: Place<'a>,
    pub parent: &'a [String],
    pub from: &'a str,
    pub to: &'a str,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The line of each `mod` item.
    children: BTreeMap<String, usize>,
    defined: BTreeSet<String>,
    /// What `use` items bring in, by name and by `*`.
    aliases: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that it mentions, with its line.
    paths: Vec<(Segments, usize)>,
}

#[derive(Default)]
pub struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Reads the library whose `lib.rs` is in `folder` of `root`.
    pub fn read(root: &Path, folder: &Path) -> Result<Self> {
        let mut source = Self::default();
        source.add_file(root, Vec::new(), &folder.join("lib.rs"), folder)?;
        Ok(source)
    }

    fn add_file(&mut self, root: &Path, name: Segments, file: &Path, folder: &Path) -> Result {
        let failed = |error: &dyn fmt::Display| format!("{}: {error}", file.display());
        let text = fs::read_to_string(root.join(file)).map_err(|error| failed(&error))?;
        let items = syn::parse_file(&text)
            .map_err(|error| failed(&error))?
            .items;
        self.add(root, name, &items, file, folder)
    }

    /// Adds the module that consists of `items`, and whose children's files are in `folder`.
    fn add(
        &mut self,
        root: &Path,
        name: Segments,
        items: &[Item],
        file: &Path,
        folder: &Path,
    ) -> Result {
        let mut module = Module {
            file: file.into(),
            ..Module::default()
        };
        for item in items {
            let Item::Mod(child) = item else {
                module.visit_item(item);
                continue;
            };
            if is_test(&child.attrs) {
                continue;
            }
            let word = child.ident.to_string();
            module.children.insert(word.clone(), line(&child.ident));
            let (inner, name) = (folder.join(&word), [&name[..], &[word]].concat());
            let flat = inner.with_extension("rs");
            match &child.content {
                Some((_, items)) => self.add(root, name, items, file, &inner)?,
                None if root.join(&flat).exists() => self.add_file(root, name, &flat, &inner)?,
                None => self.add_file(root, name, &inner.join("mod.rs"), &inner)?,
            }
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// The modules that the crate's root declares.
    pub fn top_level(&self) -> impl Iterator<Item = (&str, Place<'_>)> {
        let Module { file, children, .. } = &self.0[&[][..]];
        children
            .iter()
            .map(move |(name, &line)| (&name[..], Place { file, line }))
    }

    /// Every import between siblings, at any depth, in the order of the source.
    pub fn imports(&self) -> BTreeSet<Import<'_>> {
        let mut imports = BTreeSet::new();
        for (name, module) in &self.0 {
            for &(ref path, line) in &module.paths {
                let Some(target) = self.target(name, path) else {
                    continue;
                };
                let shared = iter::zip(name, target).take_while(|(a, b)| a == b).count();
                if let (Some(from), Some(to)) = (name.get(shared), target.get(shared)) {
                    let (file, parent) = (&module.file, &name[..shared]);
                    let place = Place { file, line };
                    imports.insert(Import {
                        place,
                        parent,
                        from,
                        to,
                    });
                }
            }
        }
        imports
    }

    /// The module that `path` in `importer` depends on: the first on its way that is not around the
    /// importer, or else the one that defines what an enclosing module re-exports.
    fn target<'a>(&'a self, importer: &'a [String], path: &[String]) -> Option<&'a [String]> {
        let own = &self.0[importer];
        let mut named = Named::Module(importer);
        if let Some(alias) = own.aliases.get(&path[0]) {
            // Its `use` item stands for it, unless that only names an enclosing module.
            match self.resolve(importer, alias, &mut Vec::new())? {
                Named::Module(module) if importer.starts_with(module) => {}
                _ => return None,
            }
        }
        for segment in path {
            match named {
                Named::Module(module) if importer.starts_with(module) => {
                    named = self.look_up(module, segment, &mut Vec::new())?;
                }
                _ => break,
            }
        }
        let (Named::Module(module) | Named::ItemOf(module)) = named;
        Some(module)
    }

    /// What `path` means in `module`, if it is of this crate.
    fn resolve<'a>(
        &'a self,
        module: &'a [String],
        path: &[String],
        pending: &mut Vec<(&'a [String], String)>,
    ) -> Option<Named<'a>> {
        path.iter()
            .try_fold(Named::Module(module), |named, segment| match named {
                Named::Module(module) => self.look_up(module, segment, pending),
                item => Some(item),
            })
    }

    /// What `name` means in `module`. `pending` holds the questions that led to this one.
    fn look_up<'a>(
        &'a self,
        module: &'a [String],
        name: &str,
        pending: &mut Vec<(&'a [String], String)>,
    ) -> Option<Named<'a>> {
        let (scope, question) = (&self.0[module], (module, name.to_owned()));
        let child = [module, &[name.to_owned()]].concat();
        match (name, self.0.get_key_value(&child)) {
            ("crate", _) => return Some(Named::Module(&[])),
            ("self", _) => return Some(Named::Module(module)),
            ("super", _) => return Some(Named::Module(module.split_last()?.1)),
            (_, Some((child, _))) => return Some(Named::Module(child)),
            _ if scope.defined.contains(name) => return Some(Named::ItemOf(module)),
            _ if pending.contains(&question) => return None,
            _ => pending.push(question),
        }
        let named =
            match scope.aliases.get(name) {
                Some(path) => self.resolve(module, path, pending),
                None => scope.globs.iter().find_map(|glob| {
                    match self.resolve(module, glob, pending)? {
                        Named::Module(source) => self.look_up(source, name, pending),
                        Named::ItemOf(_) => None,
                    }
                }),
            };
        pending.pop();
        // What a macro defines is not seen, so an alias that ends nowhere belongs where it points.
        named.or_else(|| {
            let (_, path) = scope.aliases.get(name)?.split_last()?;
            pending.push((module, name.to_owned()));
            let owner = self.resolve(module, path, pending);
            pending.pop();
            let (Named::Module(owner) | Named::ItemOf(owner)) = owner?;
            (!path.is_empty()).then_some(Named::ItemOf(owner))
        })
    }
}

#[derive(Clone, Copy)]
enum Named<'a> {
    Module(&'a [String]),
    ItemOf(&'a [String]),
}

fn line(ident: &Ident) -> usize {
    ident.span().start().line
}

/// Whether the attributes keep their item out of every build but the tests'.
fn is_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => {
            let condition = list.tokens.to_string().replace(' ', "");
            condition == "test" || condition.starts_with("all(test,")
        }
        _ => false,
    })
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(glob) => {
                let line = glob.star_token.span.start().line;
                self.paths.push((path.clone(), line));
                return self.globs.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if ident != "self" {
            path.push(ident.to_string());
        }
        let name = name.or(path.last().cloned()).unwrap_or_default();
        self.paths.push((path.clone(), line(ident)));
        self.aliases.insert(name, path);
    }

    /// Notes a path in code. A lone word in lower case is likelier a variable than an item.
    fn add_path(&mut self, idents: &[&Ident]) {
        let path: Segments = idents.iter().map(ToString::to_string).collect();
        if path.len() > 1 || path[0].starts_with(char::is_uppercase) {
            self.paths.push((path, line(idents[0])));
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_test(attributes) {
            self.defined.extend(name.map(Ident::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_test(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.add_use(Vec::new(), tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let idents: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
        self.add_path(&idents);
        visit::visit_path(self, path);
    }

    /// A macro's body and arguments have no grammar, so any words joined by `::` are a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let tokens: Vec<_> = tokens.clone().into_iter().collect();
        let is_colon = |token: &_| matches!(token, TokenTree::Punct(p) if p.as_char() == ':');
        let mut idents = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            match (token, &tokens[index + 1..]) {
                (TokenTree::Ident(ident), [first, second, TokenTree::Ident(_), ..])
                    if is_colon(first) && is_colon(second) =>
                {
                    idents.push(ident);
                }
                (TokenTree::Ident(ident), _) => {
                    idents.push(ident);
                    self.add_path(&std::mem::take(&mut idents));
                }
                (TokenTree::Group(group), _) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
        }
    }

    fn visit_attribute(&mut self, _: &Attribute) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
