#!/bin/sh
cd /app && sed -i '/^    free, /,$d' bookings.py && cat >> bookings.py <<'END'
    free, cursor = [], opens
    for start, end in sorted((start, end) for start, end in bookings if start < end):
        if min(start, closes) > cursor:
            free.append((cursor, min(start, closes)))
        cursor = max(cursor, end)
    return free + [(cursor, closes)] * (cursor < closes)
END
