#!/bin/sh
# Fails unless the command $1 parses, and its program $2, if that is known, can be started from here.
/bin/sh -n -c "$1" || exit
[ -n "$2" ] || exit 0
# A program that is named by a path in the folder may be what the work has yet to build.
case $2 in
/* | ../*) ;;
*/*) [ -e "$2" ] || exit 0 ;;
esac
refuse() { echo "$1" >&2 && exit 1; }
found=$(command -v -- "$2") || refuse "there is no program $2"
case $found in
*/*)
  { [ -f "$found" ] && [ -x "$found" ]; } || refuse "$found is not executable"
  (true <"$found") 2>/dev/null || refuse "$found cannot be read"
  ;;
esac
