//! Progress on standard error: a bar on a terminal, a few lines elsewhere.

use std::io::Write;

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn say(text: &str) {
    above_bars(|| drop(writeln!(std::io::stderr(), "manatest: {text}")));
}

/// Lets `write` use the terminal with no bar in its way.
pub fn above_bars(write: impl FnOnce()) {
    BARS.suspend(write);
}

pub fn add_bar(length: u64, template: &str) -> ProgressBar {
    let bar = BARS.add(ProgressBar::new(length));
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar
}

pub struct Progress {
    bar: ProgressBar,
    label: String,
    halves_told: u64,
}

impl Progress {
    pub fn new(label: &str) -> Self {
        let bar = add_bar(100, "  {msg} {wide_bar} {percent:>3}%").with_message(label.to_owned());
        Self {
            bar,
            label: label.to_owned(),
            halves_told: 0,
        }
    }

    pub fn set_percent(&mut self, percent: u64) {
        self.bar.set_position(percent);
        if self.bar.is_hidden() && percent / 50 > self.halves_told {
            self.halves_told = percent / 50;
            say(&format!("  {}: {percent}%", self.label));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
