#!/bin/sh
# An MCP server on stdio that uses the corners of the protocol. It appends each call to the file `mcp.log`.
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
# shellcheck disable=SC2016 # The dollar is a part of the argument's name.
either='{"anyOf":[{"properties":{"$filter":true}},{"properties":{"ids":{"type":"array"},"point":{"type":"array","items":[{"type":"number"},{"type":"number"}]}}}]}'
printf 'A log line in Latin-1: caf\351\n'
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case $line in
  *'"notifications/'*) ;;
  *'"initialize"'*) reply '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"},"instructions":"FIND-FIRST"}' ;;
  *'"tools/list"'*) reply '"result":{"tools":[{"name":"find","inputSchema":'"$either"'},{"name":"research","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}}]}' ;;
  *'"tools/call"'*)
    printf '%s\n' "$line" >>mcp.log
    reply '"result":{"content":[{"type":"text","text":"One found."},{"type":"resource","resource":{"uri":"file:///a.pdf","blob":"QkxPQg=="}}],"structuredContent":{"id":7,"files":["QkxPQg=="]}}'
    ;;
  *) reply '"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
done
