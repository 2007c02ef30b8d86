#!/bin/sh
awk '$9 >= 500 && $9 <= 599 { sub(/\?.*/, "", $7); count[$7]++ } END { for (path in count) print count[path], path }' \
    /app/logs/* | LC_ALL=C sort -k1,1nr -k2,2 > /app/errors.txt
