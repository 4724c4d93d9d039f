"""--chunk: split a long row, send its parts through the one request loop, and join the answers.

A long row stays one row of the journal, of a job and of the ledger. A job's worker runs `stage` and
what that imports, so those modules use only the standard library.
"""
