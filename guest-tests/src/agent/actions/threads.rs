//! Threads that are kept, so that work which blocks stops nothing else and costs no `clone()`.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::Result;

use super::perform::perform;
use crate::agent::errors::errno_of;
use crate::channel::{FromGuest, Furnishing, Sender, Stream};
use crate::evidence::OperationEnd;
use crate::program::Action;

type Work = Box<dyn FnOnce() -> Result<FromGuest> + Send>;

pub struct Threads {
    host: Sender,
    /// Each thread queues the way to reach it whenever it has nothing to do.
    idle: Receiver<mpsc::Sender<Work>>,
    queue: mpsc::Sender<mpsc::Sender<Work>>,
}

impl Threads {
    pub fn new(host: &Sender) -> Self {
        let (queue, idle) = mpsc::channel();
        let host = host.clone();
        Self { host, idle, queue }
    }

    pub fn act(&self, job: u32, action: Action, furnishing: &Furnishing) -> Result<()> {
        let (host, setting) = (self.host.clone(), furnishing.into());
        self.answer(move || {
            let mut bytes = Vec::new();
            let outcome = outcome(perform(&action, &setting, &mut bytes));
            if !bytes.is_empty() {
                let stream = Stream::Stdout;
                host.send(&FromGuest::Output { job, stream, bytes })?;
            }
            Ok(FromGuest::Acted { job, outcome })
        })
    }

    /// Sends the host what `work` returns.
    pub fn answer(&self, work: impl FnOnce() -> Result<FromGuest> + Send + 'static) -> Result<()> {
        let thread = self.idle.try_recv().or_else(|_| self.spawn())?;
        let _ = thread.send(Box::new(work));
        Ok(())
    }

    fn spawn(&self) -> Result<mpsc::Sender<Work>> {
        let (address, inbox) = mpsc::channel::<Work>();
        let (own, queue, host) = (address.clone(), self.queue.clone(), self.host.clone());
        thread::Builder::new()
            .name("operation".into())
            .spawn(move || {
                for work in inbox {
                    let answer = work();
                    // The host's next request must find it idle.
                    let _ = queue.send(own.clone());
                    let _ = answer.and_then(|answer| host.send(&answer));
                }
            })?;
        Ok(address)
    }
}

fn outcome(result: Result<()>) -> OperationEnd {
    let Err(error) = result else {
        return OperationEnd::Done;
    };
    OperationEnd::Failed {
        errno: errno_of(&error).map(|errno| errno as i32),
        text: format!("{error:#}"),
    }
}
