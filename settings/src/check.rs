//! Which of the checker's rules apply.

use std::fmt;

use crate::value::{Value, means};

/// A kind of misuse that the checker looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// A SEND's or WRITE's buffer changes before its completion is polled.
    Reuse,
    /// A READ's or receive's buffer is read before its completion is polled.
    EarlyRead,
    /// A request depends on an earlier READ, and has no fence.
    Fence,
    /// Requests on different queue pairs are taken to arrive in the order of their posts.
    Order,
    /// A region is deregistered while a request uses it.
    Deregister,
    /// A region is used after its pages were unmapped or replaced.
    Pages,
}

impl Rule {
    /// Every rule.
    pub const ALL: &'static [Self] = &[
        Self::Reuse,
        Self::EarlyRead,
        Self::Fence,
        Self::Order,
        Self::Deregister,
        Self::Pages,
    ];

    /// Its name in reports, and after `no-` in the setting.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reuse => "reuse",
            Self::EarlyRead => "early-read",
            Self::Fence => "fence",
            Self::Order => "order",
            Self::Deregister => "deregister",
            Self::Pages => "pages",
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The rules that the checker applies. The default is [`Check::OFF`].
///
/// ```
/// use settings::{Check, Rule, Settings};
///
/// let mut settings = Settings::default();
/// settings.set("check", "no-reuse")?;
/// assert_eq!(settings, Settings::default().with_check(Check::ON.without(Rule::Reuse)));
/// # Ok::<(), settings::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Check(u32);

impl Check {
    /// No rule.
    pub const OFF: Self = Self(0);
    /// Every rule.
    pub const ON: Self = Self((1 << Rule::ALL.len()) - 1);

    /// The same rules but for `rule`.
    #[must_use]
    pub const fn without(self, rule: Rule) -> Self {
        Self(self.0 & !(1 << rule as u32))
    }

    /// Whether `rule` applies.
    pub const fn has(self, rule: Rule) -> bool {
        self.0 & 1 << rule as u32 != 0
    }

    /// Whether any rule applies.
    pub const fn is_on(self) -> bool {
        self.0 != 0
    }
}

impl Value for Check {
    fn parse(text: &str) -> Result<Self, String> {
        let is_any = |text, words: &[&str]| words.iter().any(|word| means(text, word));
        if is_any(text, &["off", "auto", "0", "no", "false"]) {
            return Ok(Self::OFF);
        }
        let exception = |rule: &Rule| format!("no-{rule}");
        let mut items = text.split(',');
        let check = items.try_fold(Self::ON, |check, item| {
            let rule = Rule::ALL.iter().find(|rule| means(item, &exception(rule)));
            let is_on = is_any(item, &["on", "1", "yes", "true"]);
            (rule.map(|&rule| check.without(rule))).or(is_on.then_some(check))
        });
        check.ok_or_else(|| {
            let exceptions = Vec::from_iter(Rule::ALL.iter().map(exception));
            format!("on, off, or a list of any of {}", exceptions.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_leave_the_other_rules_on() {
        let expected = Check::ON.without(Rule::Order).without(Rule::EarlyRead);
        assert_eq!(Check::parse("ON, no-order,no-early-read"), Ok(expected));
        assert!(expected.has(Rule::Pages) && !expected.has(Rule::Order));
        assert_eq!(Check::parse("off"), Ok(Check::OFF));
        assert!(Check::parse("reuse").unwrap_err().contains("no-reuse"));
    }
}
