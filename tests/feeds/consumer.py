"""Prints each event that it gets, and asks for the next when it is sent a line."""

import sys

import threadlog

with threadlog.open(sys.argv[1]) as log:
    for fact in log.sync.subscribe("billing", takeover_seconds=2):
        print(fact.thread_id, fact.seq, flush=True)
        sys.stdin.readline()
