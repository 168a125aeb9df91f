//! The scheduler's promises, checked through its public interface in virtual time.

mod breaker;
mod capacity;
mod lifecycle;
mod loans;
mod node;
mod overload;
mod random;
mod recycling;
mod simulate;
mod waking;
