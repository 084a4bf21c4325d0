"""The scan stage, which all commands share: from input files to key hashes and similarity edges."""
