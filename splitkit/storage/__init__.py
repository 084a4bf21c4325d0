"""Files and directories, on the local file system or in an object store."""
