//! A command's output. All text is escaped here, so that text from the cluster cannot control the terminal.

use std::{
    env,
    fmt::Write as _,
    io::{ErrorKind, IsTerminal, Write as _, stdin, stdout},
};

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;
use textwrap::core::display_width;

use crate::util::{failure::Failure, text::printable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Good,
    Doubtful,
    Bad,
}

pub struct Page {
    text: String,
    colour: bool,
    has_printed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Listening,
    /// The pipe was closed, as by `head`.
    Gone,
}

impl Page {
    pub fn new() -> Self {
        let unwanted = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { text: String::new(), colour: is_screen() && !unwanted, has_printed: false }
    }

    /// Adds to the current line.
    pub fn put(&mut self, tone: Tone, text: &str) -> &mut Self {
        let style = match tone {
            _ if !self.colour => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Doubtful => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        // Writing to a string cannot fail.
        let _ = write!(self.text, "{style}{}{style:#}", printable(text));
        self
    }

    /// Ends the current line with `text`.
    pub fn line(&mut self, text: &str) {
        self.put(Tone::Plain, text).text.push('\n');
    }

    /// Adds a blank line, unless the output is empty or already ends with one.
    pub fn gap(&mut self) {
        if (self.has_printed || !self.text.is_empty()) && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// A heading over indented lines, or nothing if there are none.
    pub fn section(&mut self, heading: &str, lines: impl IntoIterator<Item = String>) {
        for (index, line) in lines.into_iter().enumerate() {
            if index == 0 {
                self.heading(heading);
            }
            self.line(&format!("  {line}"));
        }
    }

    pub fn heading(&mut self, heading: &str) {
        self.gap();
        self.put(Tone::Heading, heading).line("");
    }

    pub fn warning(&mut self, text: &str) {
        self.put(Tone::Doubtful, "Warning: ").line(text);
    }

    /// Also escapes the control characters that JSON allows unescaped.
    pub fn json(&mut self, value: &impl Serialize, on_one_line: bool) {
        let json =
            if on_one_line { serde_json::to_string(value) } else { serde_json::to_string_pretty(value) };
        for c in json.expect("a report is a plain struct").chars() {
            if c > '~' && printable(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
                let _ = write!(self.text, "\\u{:04x}", u32::from(c));
            } else {
                self.text.push(c);
            }
        }
        self.text.push('\n');
    }

    /// Writes what has been added since the last time.
    pub fn print(&mut self) -> Result<Reader, Failure> {
        self.has_printed |= !self.text.is_empty();
        write_out(std::mem::take(&mut self.text).as_bytes())
    }

    /// Prints the page with a question, and returns whether the answer is yes.
    pub fn ask(&mut self, question: &str) -> Result<bool, Failure> {
        self.put(Tone::Heading, &format!("{question} [y/N] "));
        self.print()?;
        let mut answer = String::new();
        stdin()
            .read_line(&mut answer)
            .map_err(|error| Failure::Runtime(format!("cannot read the answer: {error}")))?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    /// Replaces the screen with as much of the page's top as fits.
    pub fn redraw(&self, rows: usize) -> Result<Reader, Failure> {
        let top = self.top(rows.saturating_sub(1), screen_columns().unwrap_or(usize::MAX));
        write_out(format!("\x1b[H\x1b[2J{}\n", top.join("\n")).as_bytes())
    }

    /// The terminal wraps a long line, which then takes several rows.
    fn top(&self, rows: usize, columns: usize) -> Vec<&str> {
        let mut used = 0;
        let fits = |line: &&str| {
            used += display_width(line).div_ceil(columns).max(1);
            used <= rows
        };
        self.text.lines().take_while(fits).collect()
    }
}

fn is_screen() -> bool {
    stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// `None` if the output is not a terminal.
pub fn screen_rows() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(stdout()).ok().filter(|size| is_screen() && size.ws_row > 0)?;
    Some(size.ws_row.into())
}

pub fn screen_columns() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0)?;
    Some(size.ws_col.into())
}

pub fn write_out(bytes: &[u8]) -> Result<Reader, Failure> {
    let mut out = stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(Reader::Listening),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(error) => Err(Failure::Runtime(format!("cannot write the output: {error}"))),
    }
}

#[cfg(test)]
impl Page {
    pub fn without_colour() -> Self {
        Self { colour: false, ..Self::new() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_counts_the_rows_of_wrapped_lines_and_no_colour() {
        let mut page = Page { colour: true, ..Page::new() };
        page.put(Tone::Bad, "12345").line("");
        for line in ["", "123456", "last"] {
            page.line(line);
        }
        assert_eq!([3, 4, 5].map(|rows| page.top(rows, 5).len()), [2, 3, 4]);
    }

    #[test]
    fn json_keeps_its_meaning_and_holds_no_control_character() {
        let mut page = Page::new();
        let text = "a\x1b[2J\x7f\u{9b}\u{202e}é\\";
        page.json(&text, true);
        assert_eq!(page.text, "\"a\\u001b[2J\\u007f\\u009b\\u202eé\\\\\"\n");
        assert_eq!(serde_json::from_str::<String>(&page.text).unwrap(), text);
    }
}
