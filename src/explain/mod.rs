//! Calls, cases and records put into words, for the terminal and the console alike.

pub mod call;
pub mod records;
pub mod tally;
pub mod trial;
pub mod words;
