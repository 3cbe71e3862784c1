//! `manasim ctl`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use manasim_device::{FaultRule, FaultStatus};
use serde_json::{Map, Value, json};

use crate::cli::print;
use crate::control::{self, Order, Query};

#[derive(Args)]
pub struct Ctl {
    /// The socket given to `manasim serve --control-path`
    #[arg(long, value_name = "PATH", env = "MANASIM_CONTROL_PATH", global = true)]
    pub control_path: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the device's state, objects, counters and findings
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Order(Order),
    /// Add, list or clear fault rules
    #[command(subcommand)]
    Fault(Fault),
}

#[derive(Subcommand)]
enum Fault {
    /// Add a rule, which counts from now
    Add(Box<RuleOptions>),
    /// Show the rules, and how often each has fired
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove all rules, and release what they hold
    Clear,
}

#[derive(Parser)]
#[allow(missing_docs)]
pub struct RuleOptions {
    /// A request such as CREATE_WQ_OBJ, or: now, request, ESTABLISH_HWC, DESTROY_HWC, register, doorbell,
    /// [hwc-|tx-|rx-|send-|recv-]completion, event, interrupt, [tx-|rx-]frame;
    /// or, under manatest, a driver's FUNCTION:CALLEE or FUNCTION:entry. Each of several gets a rule
    #[arg(long, value_name = "TRIGGER", value_delimiter = ',', required = true)]
    on: Vec<String>,
    /// Count only those with this value in a field or a flag, as in wq_type=RQ or flags.3=1
    #[arg(long = "match", value_name = "FIELD=VALUE")]
    conditions: Vec<String>,
    /// Begin to count after this long
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// Begin to count at the next reset, FPGA reconfiguration or ordered FLR
    #[arg(long)]
    after_reset: bool,
    /// Fire from the Nth on [default: 1]
    #[arg(long, value_name = "N")]
    nth: Option<String>,
    /// How often to fire [default: 1, or always with --chance or --do count]
    #[arg(long, value_name = "N|always")]
    times: Option<String>,
    /// Fire at random, with this probability
    #[arg(long, value_name = "0..1")]
    chance: Option<f64>,
    /// The random seed for --chance [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<String>,
    /// fail, drop, delay, repeat, override, hold, corrupt, reorder, count, post-event, next-id,
    /// or an event such as reset
    #[arg(long = "do", value_name = "ACTION")]
    action: String,
    /// For fail [default: 0xc0000001]
    #[arg(long, value_name = "N|NAME", allow_hyphen_values = true)]
    status: Option<String>,
    /// For delay
    #[arg(long, value_name = "TIME")]
    delay: Option<String>,
    /// For override, a field or a flag; for an event, a parameter
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// A scenario may pass although this rule never fired
    #[arg(long)]
    optional: bool,
}

impl RuleOptions {
    /// One for each trigger.
    pub fn rules(&self) -> Result<Vec<FaultRule>> {
        self.on.iter().map(|on| self.rule(on)).collect()
    }

    fn rule(&self, on: &str) -> Result<FaultRule> {
        ensure!(
            self.chance.is_none_or(f64::is_finite),
            "a chance is above 0 and at most 1"
        );
        Ok(serde_json::from_value(json!({
            "on": on,
            "match": pairs(&self.conditions)?,
            "after": self.after,
            "after-reset": self.after_reset,
            "nth": self.nth,
            "times": self.times,
            "chance": self.chance,
            "seed": self.seed,
            "do": self.action,
            "status": self.status,
            "delay": self.delay,
            "set": pairs(&self.set)?,
            "optional": self.optional,
        }))?)
    }
}

fn pairs(options: &[String]) -> Result<Map<String, Value>> {
    let mut map = Map::new();
    for option in options {
        let (name, value) = option
            .split_once('=')
            .with_context(|| format!("{option:?} is not of the form NAME=VALUE"))?;
        ensure!(
            map.insert(name.into(), value.into()).is_none(),
            "{name} is given twice"
        );
    }
    Ok(map)
}

impl Ctl {
    pub fn run(self) -> Result<()> {
        self.answer()?.iter().try_for_each(|line| print(line))
    }

    /// Carries it out, and returns the lines to print.
    pub fn answer(self) -> Result<Vec<String>> {
        let path = &self.control_path.context(
            "give --control-path or set MANASIM_CONTROL_PATH, \
             with the path that `manasim serve --control-path` was given",
        )?;
        match self.command {
            Command::Status { json: true } => {
                return Ok(vec![control::call(path, Query::Status {})?.to_string()]);
            }
            Command::Status { json: false } => {
                let text = control::describe(&control::status(path)?);
                return Ok(vec![text.trim_end().to_owned()]);
            }
            Command::Fault(Fault::List { json }) => return list_faults(path, json),
            Command::Order(order) => drop(control::call(path, order)?),
            Command::Fault(Fault::Add(options)) => {
                for rule in options.rules()? {
                    control::call(path, Query::FaultAdd { rule })?;
                }
            }
            Command::Fault(Fault::Clear) => drop(control::call(path, Query::FaultClear {})?),
        }
        Ok(Vec::new())
    }
}

fn list_faults(path: &Path, json: bool) -> Result<Vec<String>> {
    let mut result = control::call(path, Query::FaultList {})?;
    result["faults"]
        .as_array_mut()
        .into_iter()
        .for_each(|faults| faults.retain(|fault| fault["cleared"] != true));
    if json {
        return Ok(vec![result.to_string()]);
    }
    let faults: Vec<FaultStatus> = serde_json::from_value(result["faults"].take())?;
    Ok(faults.iter().map(control::describe_fault).collect())
}
