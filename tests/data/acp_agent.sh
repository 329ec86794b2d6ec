#!/bin/sh
# An ACP agent. It appends each prompt to `prompts`, asks to run a command, and appends to `done` if it may.
# Like Claude Code, it starts in a mode in which it does not ask. `MODES=none` takes its modes away, and `MODES=option`
# gives them as a config option. Words in capitals in the prompt choose what else it does.
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
update() { send '"method":"session/update","params":{"sessionId":"s","update":'"$1"'}'; }
say() { update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'"$1"'"}}'; }
option() { printf '{"optionId":"%s","name":"%s","kind":"%s"}' "$1" "$1" "$1"; }
usage() { update '{"sessionUpdate":"usage_update","used":'"$1"',"size":200000,"cost":{"amount":'"$2"',"currency":"USD"}}'; }
choices='[{"id":"auto","value":"auto","name":"Auto"},{"id":"default","value":"default","name":"Manual"}]'
case ${MODES-} in
none) modes= ;;
option) modes=',"configOptions":[{"id":"how","name":"Mode","category":"mode","type":"select","currentValue":"auto","options":'"$choices"'}]' ;;
*) modes=',"modes":{"currentModeId":"auto","availableModes":'"$choices"'}' ;;
esac
asks=
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\("[^"]*"\|[0-9]*\).*/\1/p')
  case $line in
  *'"initialize"'*) send '"id":'"$id"',"result":{"protocolVersion":1}' ;;
  *'"session/new"'*)
    printf '%s\n' "$line" >>sessions
    send '"id":'"$id"',"result":{"sessionId":"s"'"$modes"'}'
    ;;
  *'"session/set_'*'"default"'*) asks=yes && send '"id":'"$id"',"result":{"configOptions":[]}' ;;
  *'"session/prompt"'*)
    printf '%s\n' "$line" >>prompts
    case ${line##*earlier-conversation} in
    *DIE*) echo "not signed in" >&2 && exit 5 ;;
    *HANG*) usage 500 0.1 && echo $$ >>hanging && sleep 600 ;;
    *WAIT*) until [ -e go ]; do sleep 0.05; done ;;
    *ESCAPE*) update '{"sessionUpdate":"current_mode_update","currentModeId":"auto"}' && sleep 600 ;;
    *SPLURGE*)
      usage 900000 5 && read -r answer
      case $answer in
      *session/cancel*) send '"id":'"$id"',"result":{"stopReason":"cancelled"}' && continue ;;
      esac
      ;;
    esac
    say "Let me see."
    case ${line##*earlier-conversation} in
    *EDIT=*) path=${line##*EDIT=} && kind='"edit","locations":[{"path":"'"${path%%;*}"'"}]' ;;
    *READ=*) path=${line##*READ=} && kind='"search","rawInput":{"path":"'"${path%%;*}"'"}' ;;
    *FETCH=*) url=${line##*FETCH=} && kind='"fetch","rawInput":{"url":"'"${url%%;*}"'"}' ;;
    *) kind='"execute"' ;;
    esac
    update '{"sessionUpdate":"tool_call","toolCallId":"c","title":"make deploy","kind":'"$kind"'}'
    case ${line##*earlier-conversation} in
    *CRASH*) setsid sleep 600 &
      echo $! >>hanging && exit 6 ;;
    esac
    answer=allow_once
    if [ "$asks" ]; then
      send '"id":1,"method":"session/request_permission","params":{"sessionId":"s","toolCall":{"toolCallId":"c"},"options":['"$(option allow_always),$(option allow_once),$(option reject_once)"']}'
      read -r answer
    fi
    case $answer in
    *allow_once*) echo >>"done" && say "It is " && say "deployed." ;;
    *) say "I may not." ;;
    esac
    case ${line##*earlier-conversation} in
    *FORBIDDEN*) reason=refusal ;;
    *TIRE*) reason=max_turn_requests ;;
    *) reason=end_turn ;;
    esac
    usage 1000 0.25
    send '"id":'"$id"',"result":{"stopReason":"'"$reason"'","usage":{"totalTokens":1500,"inputTokens":400,"cachedReadTokens":1000,"outputTokens":100}}'
    ;;
  esac
done
