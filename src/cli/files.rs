//! Reading and writing a user's files.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
};

use anyhow::{Context, bail};

use crate::config::read_text;

pub fn read(path: &Path) -> anyhow::Result<String> {
    read_text(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a new file whole or not at all, with its folders. It never replaces one.
pub fn create(path: &Path, mode: u32, text: &str) -> anyhow::Result<()> {
    create_with(path, mode, |file| Ok(file.write_all(text.as_bytes())?))
}

/// Writes a file whole or not at all. One that exists keeps its owner and mode, and a link to it stays a link.
pub fn replace(path: &Path, mode: u32, text: &str) -> anyhow::Result<()> {
    let Ok(real) = path.canonicalize() else { return create(path, mode, text) };
    let write = || {
        let (before, folder) = (real.metadata()?, real.with_file_name(""));
        anyhow::ensure!(!before.permissions().readonly(), "it is read-only");
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(text.as_bytes())?;
        fchown(&draft, Some(before.uid()), Some(before.gid()))?;
        draft.as_file().set_permissions(before.permissions())?;
        draft.as_file().sync_all()?;
        draft.persist(&real).map_err(io::Error::from)?;
        Ok(fs::File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// As [`create`], for contents that `fill` streams.
pub fn create_with(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder);
    let written = draft.map_err(anyhow::Error::new).and_then(|mut draft| {
        fill(&mut draft)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist_noclobber(path).map_err(io::Error::from)?)
    });
    match written {
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::AlreadyExists) => {
            bail!("{} exists, and is left as it is: move it away, or choose another name", path.display())
        }
        written => written.map(drop).with_context(|| format!("cannot write {}", path.display())),
    }
}
