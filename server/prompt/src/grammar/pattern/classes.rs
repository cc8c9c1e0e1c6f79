//! Parses the parts of a pattern that stand for one character: escapes and bracketed classes.

use regex_syntax::hir::{Class, ClassUnicode, HirKind};

use super::super::language::{class_of, negated};
use super::syntax::Parser;

type Ranges = &'static [(char, char)];

const DIGIT: Ranges = &[('0', '9')];
pub(super) const WORD: Ranges = &[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')];
pub(super) const LINE_ENDS: Ranges = &[('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')];
#[rustfmt::skip]
const SPACE: Ranges = &[
    ('\t', '\r'), (' ', ' '), ('\u{A0}', '\u{A0}'), ('\u{1680}', '\u{1680}'), ('\u{2000}', '\u{200A}'),
    ('\u{2028}', '\u{2029}'), ('\u{202F}', '\u{202F}'), ('\u{205F}', '\u{205F}'), ('\u{3000}', '\u{3000}'),
    ('\u{FEFF}', '\u{FEFF}'),
];

enum Member {
    /// May be half of a surrogate pair, which no string holds.
    Code(u32),
    Class(ClassUnicode),
}

impl Member {
    fn into_class(self) -> ClassUnicode {
        match self {
            Self::Code(code) => range(code, code),
            Self::Class(class) => class,
        }
    }
}

impl Parser<'_> {
    /// What follows a `[`.
    pub fn bracketed(&mut self) -> Result<ClassUnicode, String> {
        let is_negated = self.eat("^");
        let mut class = ClassUnicode::empty();
        while !self.eat("]") {
            if !self.budget.spend(1 + class.ranges().len()) {
                return Err("it is too long".into());
            }
            let first = self.member()?;
            if self.rest.starts_with("-]") || !self.eat("-") {
                class.union(&first.into_class());
                continue;
            }
            match (first, self.member()?) {
                (Member::Code(start), Member::Code(end)) if start <= end => class.union(&range(start, end)),
                (Member::Code(_), Member::Code(_)) => return Err("a range is out of order".into()),
                (first, last) => {
                    [first, Member::Code('-'.into()), last]
                        .into_iter()
                        .for_each(|one| class.union(&one.into_class()));
                }
            }
        }
        let class = self.folded(class);
        Ok(if is_negated { negated(class) } else { class })
    }

    /// What follows a `\`.
    pub fn escaped(&mut self) -> Result<ClassUnicode, String> {
        self.escape().map(|member| self.folded(member.into_class()))
    }

    pub fn folded(&self, mut class: ClassUnicode) -> ClassUnicode {
        if self.ignores_case && self.budget.spend(class.iter().map(|range| range.len()).sum::<usize>() / 8) {
            class.case_fold_simple();
        }
        class
    }

    fn member(&mut self) -> Result<Member, String> {
        let name = self.rest.strip_prefix("[:").map(|rest| rest.trim_start_matches(char::is_lowercase));
        if let Some(rest) = name.and_then(|rest| rest.strip_prefix(":]")) {
            let class = self.named(&format!("[{}]", &self.rest[..self.rest.len() - rest.len()]))?;
            self.rest = rest;
            return Ok(class);
        }
        match self.character().or(Err("a `[` is not closed"))? {
            '\\' => self.escape(),
            character => Ok(Member::Code(character.into())),
        }
    }

    fn escape(&mut self) -> Result<Member, String> {
        if self.rest.starts_with(|next| matches!(next, '0'..='7')) {
            let octal = (1..=3).rev().find_map(|digits| self.digits(digits, 8));
            return Ok(Member::Code(octal.unwrap_or_default()));
        }
        let letter = self.character()?;
        let class = |ranges| {
            let class = self.folded(class_of(ranges));
            Ok(Member::Class(if letter.is_uppercase() { negated(class) } else { class }))
        };
        let code = match letter {
            'd' | 'D' => return class(DIGIT),
            'w' | 'W' => return class(WORD),
            's' | 'S' => return class(SPACE),
            'p' | 'P' => {
                let name = self.braced().map_or_else(|| self.character().map(String::from), Ok)?;
                return self.named(&format!(r"\{letter}{{{name}}}"));
            }
            'x' | 'u' if self.rest.starts_with('{') => {
                let code = self.braced().and_then(|digits| u32::from_str_radix(&digits, 16).ok());
                Some(code.ok_or(format!(r"`\{letter}{{` needs a hexadecimal number"))?)
            }
            'x' => self.digits(2, 16),
            'u' => self.digits(4, 16).map(|code| self.paired(code)),
            'c' => Some(u32::from(self.character()?) % 32),
            'b' => Some(8),
            _ => "tnvfr".find(letter).map(|index| 9 + index as u32),
        };
        Ok(Member::Code(code.unwrap_or(letter.into())))
    }

    /// Joins a high surrogate to the low one that follows it.
    fn paired(&mut self, high: u32) -> u32 {
        let before = self.rest;
        if (0xD800..0xDC00).contains(&high)
            && self.eat(r"\u")
            && let Some(low @ 0xDC00..0xE000) = self.digits(4, 16)
        {
            return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
        }
        self.rest = before;
        high
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(count)?;
        let code = digits.chars().try_fold(0, |code, digit| Some(code * radix + digit.to_digit(radix)?))?;
        self.rest = rest;
        Some(code)
    }

    fn braced(&mut self) -> Option<String> {
        let (inside, rest) = self.rest.strip_prefix('{')?.split_once('}')?;
        self.rest = rest;
        Some(inside.into())
    }

    /// A class from the `regex` crate's tables.
    fn named(&self, name: &str) -> Result<Member, String> {
        match regex_syntax::parse(name).as_ref().map(|parsed| parsed.kind()) {
            Ok(HirKind::Class(Class::Unicode(class)))
                if self.budget.hold(16 * size_of_val(class.ranges())) =>
            {
                Ok(Member::Class(class.clone()))
            }
            // A class of one character.
            Ok(HirKind::Literal(one)) => {
                Ok(Member::Code(String::from_utf8_lossy(&one.0).chars().next().map_or(0, u32::from)))
            }
            _ => Err(format!("`{name:.40}` is no known class")),
        }
    }
}

fn range(start: u32, end: u32) -> ClassUnicode {
    let sides = [(start, end.min(0xD7FF)), (start.max(0xE000), end.min(char::MAX.into()))];
    let sides = sides.into_iter().filter(|(start, end)| start <= end);
    class_of(&Vec::from_iter(sides.filter_map(|(start, end)| char::from_u32(start).zip(char::from_u32(end)))))
}
