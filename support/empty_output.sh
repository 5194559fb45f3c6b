#!/bin/sh
# Stands in for a C compiler and for `ar` in a type check. It makes the output, and leaves it empty.
previous=
for argument; do
    if [ "$previous" = -o ] || [ "${argument%.a}" != "$argument" ]; then
        : >"$argument"
    fi
    previous=$argument
done
