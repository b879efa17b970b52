//! A PostgreSQL server in a scratch folder.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    process::{Child, Command, Stdio},
};

use crate::{
    cli::{Folder, Ran},
    harness::wait_until,
};

pub struct Server {
    pub folder: Folder,
    pub port: u16,
    process: Option<Child>,
}

impl Server {
    pub fn start() -> Self {
        let mut server = Self::create();
        server.launch();
        server
    }

    pub fn create() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { folder: Folder::new(), port, process: None };
        server.give("");
        Ran::of(server.program("initdb").args(["--no-sync", "--auth=trust", "--username=gate", "data"])).exits(0);
        server.configure(&format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''"));
        server
    }

    pub fn configure(&self, lines: &str) {
        self.folder.write("data/postgresql.conf", format!("{}\n{lines}\n", self.folder.read("data/postgresql.conf")));
    }

    /// Moves its clock, and no other, by libfaketime. The first use must come before it is launched.
    pub fn set_clock(&self, days_ahead: u32) {
        self.folder.write("draft", format!("+{days_ahead}d"));
        fs::rename(self.folder.path("draft"), self.folder.path("clock")).unwrap();
    }

    /// Makes a file the server's own.
    pub fn give(&self, name: &str) {
        chown(self.folder.path(name), user(), user()).unwrap();
    }

    pub fn url(&self) -> String {
        format!("postgres://gate@127.0.0.1:{}/postgres", self.port)
    }

    pub fn launch(&mut self) {
        let log = fs::File::options().create(true).append(true).open(self.folder.path("server.log")).unwrap();
        let (mut postgres, clock) = (self.program("postgres"), self.folder.path("clock"));
        if clock.exists() {
            postgres.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketime.so.1").env("FAKETIME_TIMESTAMP_FILE", clock);
            postgres.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
        }
        self.process = Some(postgres.args(["-D", "data"]).stderr(log).spawn().unwrap());
        let mut ask = self.program("pg_isready");
        ask.args(["--quiet", "--dbname", &self.url()]);
        wait_until("PostgreSQL to start", || ask.status().unwrap().success());
    }

    /// Ends it as a crash would: the next start recovers from its log.
    pub fn crash(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let pid = rustix::process::Pid::from_child(&process);
        rustix::process::kill_process(pid, rustix::process::Signal::QUIT).unwrap();
        process.wait().unwrap();
    }

    /// Gives the rows, a line each.
    pub fn sql(&self, text: &str) -> String {
        let options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1", "--command"];
        Ran::of(self.program("psql").args(options).args([text, &self.url()])).exits(0).stdout.trim().into()
    }

    /// Fails each commit whose records hold this text, until `accept`.
    pub fn refuse(&self, text: &str) {
        let fits = format!("position('{text}' IN encode(lines, 'escape')) = 0");
        self.sql(&format!("ALTER TABLE holdpoint.journal ADD CONSTRAINT no CHECK ({fits}) NOT VALID"));
    }

    pub fn accept(&self) {
        self.sql("ALTER TABLE holdpoint.journal DROP CONSTRAINT no");
    }

    fn program(&self, name: &str) -> Command {
        let mut command = self.folder.program(name);
        command.stdin(Stdio::null());
        if let Some(id) = user() {
            command.uid(id).gid(id);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

/// PostgreSQL does not run as root, so `nobody` stands in.
fn user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65534)
}
