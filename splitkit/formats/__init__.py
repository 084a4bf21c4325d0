"""The readers and writers of all file formats, behind the interfaces in `table` and `writers`."""
