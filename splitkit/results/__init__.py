"""The immutable results of the commands, and the manifest that stores the report of a split.

Every field name is public: it is a Python attribute, a JSON field and, for a `Report`, part of the manifest format.
"""
