#![no_main]

holdpoint_fuzz::target!(json);
