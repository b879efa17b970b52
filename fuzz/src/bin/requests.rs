#![no_main]

holdpoint_fuzz::target!(requests);
