#!/bin/sh
exec python3 -s /tests/call_verify.py
