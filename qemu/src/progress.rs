//! Progress on standard error: a bar on a terminal, a few lines elsewhere.

use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};

pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "manatest: {text}");
}

pub struct Progress {
    bar: ProgressBar,
    label: String,
    halves_told: u64,
}

impl Progress {
    pub fn new(label: &str) -> Self {
        let bar = ProgressBar::new(100).with_message(label.to_owned());
        if let Ok(style) = ProgressStyle::with_template("  {msg} {wide_bar} {percent:>3}%") {
            bar.set_style(style);
        }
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
