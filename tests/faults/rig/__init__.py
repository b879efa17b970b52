"""A gate, a counting tool, disks that fail, and traffic that checks the promises."""
