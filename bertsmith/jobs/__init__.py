"""Runs the work on a corpus as small tasks, on a pool or a Dask cluster, and continues it after a kill.

`create-data`, `prepare` and `vocab` are such jobs. Nothing here knows what their tasks compute.
"""
