#!/bin/sh
# An MCP server on stdio. It appends what it is asked to the file `mcp.log`, and refuses to start while `broken` exists.
# It answers no call while `busy` exists.
if [ -e broken ]; then
  echo "no such database" >&2
  exit 3
fi
echo "start $$" >>mcp.log
tool() { printf '{"name":"%s","description":"A tool.","inputSchema":{"type":"object"}}' "$1"; }
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}],"isError":'"${2:-false}"'}'; }
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case $line in
  *'"tools/call"'*)
    echo "call" >>mcp.log
    while [ -e busy ]; do sleep 0.05; done
    ;;
  esac
  case $line in
  *'"notifications/'*) ;;
  *'"initialize"'*) reply '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
  *'"tools/list"'*) reply '"result":{"tools":['"$(tool get.it),$(tool fail),$(tool die),$(tool hang),$(tool huge)"']}' ;;
  *'"name":"get.it"'*) say "got ${GREETING:-it}" ;;
  *'"name":"fail"'*) say "it is locked" true ;;
  *'"name":"huge"'*) say "$(seq -s ' ' 100000)" ;;
  *'"name":"die"'*) echo "out of memory" >&2 && exit 4 ;;
  *'"name":"hang"'*) [ -e go ] || sleep 600 && say "at last" ;;
  *) reply '"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
done
