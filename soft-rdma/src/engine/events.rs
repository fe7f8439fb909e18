//! The queues in which events wait for the program.

use std::sync::{Arc, Weak};

use provider::abi::EventType;
use provider::{AsyncEvent, EventSource, Result};

use crate::os::{EventQueue, Lock};
use crate::transport::EventSink;

/// One context's asynchronous events.
pub type AsyncEvents = Lock<EventQueue<AsyncEvent>>;

/// Whom to tell about an object, and what they call it.
#[derive(Clone)]
pub struct Owner {
    pub events: Weak<AsyncEvents>,
    pub source: EventSource,
}

impl Owner {
    pub fn raise(&self, event_type: EventType) {
        if let Some(events) = self.events.upgrade() {
            let source = self.source;
            events.lock().push(AsyncEvent { event_type, source });
        }
    }

    pub fn sink(&self) -> EventSink {
        let owner = self.clone();
        Box::new(move |event_type| owner.raise(event_type))
    }

    /// Removes the waiting events of an object that has been destroyed.
    pub fn forget_events(&self) {
        if let Some(events) = self.events.upgrade() {
            events.lock().extract(|event| event.source == self.source);
        }
    }
}

/// The open contexts, all of which hear about the port.
#[derive(Default)]
pub struct Contexts(Vec<Weak<AsyncEvents>>);

impl Contexts {
    pub fn open(&mut self) -> Result<Arc<AsyncEvents>> {
        let events = Arc::new(Lock::new(EventQueue::new()?));
        self.0.retain(|context| context.strong_count() > 0);
        self.0.push(Arc::downgrade(&events));
        Ok(events)
    }

    pub fn raise_for_port(&self, event_type: EventType) {
        for events in self.0.iter().cloned() {
            let source = EventSource::Port(1);
            Owner { events, source }.raise(event_type);
        }
    }
}
