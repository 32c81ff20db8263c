#!/bin/bash
# The container's entry point: [--fetch PATH URL SHA256]... PROGRAM [ARGUMENT]...
# A URL that starts with a slash is on the hub, and only the hub gets the token.
set -u

fail() {
  echo "inferstack: $INFERSTACK_MACHINE gave up: $1"
  # The platform restarts the container. Until then this stays the last line, where `pulumi up` finds it.
  sleep 30
  exit 1
}

download() {
  local part=$1 url=$2 header=
  if [[ $url == /* ]]; then
    url=${HF_ENDPOINT:-https://huggingface.co}$url
    header=${HF_TOKEN:+Authorization: Bearer $HF_TOKEN}
  fi
  curl --fail --silent --show-error --location --globoff --connect-timeout 30 --speed-limit 1024 --speed-time 60 \
    --continue-at - --header @- --output "$part" --url "$url" <<<"$header"
}

fetch() {
  local path=$1 url=$2 sum=$3 part=$1.partial attempt
  [[ -f $path ]] && return
  mkdir -p "${path%/*}"
  echo "inferstack: downloading ${path##*/}"
  for attempt in 1 2 3 4 5; do
    download "$part" "$url" && break
    # 33: the server cannot resume.
    (($? == 33)) && rm -f "$part"
    ((attempt == 5)) && fail "the download failed. Check hfToken, and that the disk or volume has room"
    sleep "$attempt"
  done
  if [[ -n $sum && $(sha256sum <"$part") != "$sum "* ]]; then
    rm -f "$part"
    fail "the download arrived damaged. Try again"
  fi
  mv "$part" "$path"
}

# Arguments that hold a secret come in a variable, each ended by a zero byte.
if [[ -n ${INFERSTACK_ARGUMENTS:-} ]]; then
  mapfile -d '' -t words < <(base64 -d <<<"$INFERSTACK_ARGUMENTS")
  set -- "${words[@]}"
fi
[[ -n ${LLAMA_API_KEY:-}${INFERSTACK_KEY_DIGESTS:-} ]] || fail "no key reached the container"
(($#)) || fail "no command reached the container"
# A first line tells `pulumi up` that the host has started the container.
echo "inferstack: starting"

while [[ $1 == --fetch ]]; do
  fetch "$2" "$3" "$4"
  shift 4
done

if [[ -n ${INFERSTACK_GUARD:-} ]]; then
  folder=$(mktemp -d)
  base64 -d <<<"$INFERSTACK_GUARD" >"$folder/inferstack_guard.py"
  export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
fi
# llama.cpp would count the host's cores, not the pod's.
[[ -n ${RUNPOD_CPU_COUNT:-} ]] && export LLAMA_ARG_THREADS=${LLAMA_ARG_THREADS:-$RUNPOD_CPU_COUNT}

"$@" &
engine=$!
trap 'kill "$engine"; wait "$engine"; exit 0' TERM INT
wait "$engine"
fail "the engine exited with status $?"
