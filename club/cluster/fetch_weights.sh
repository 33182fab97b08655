# Downloads each file that is missing. Arguments come in threes: its URL, its path, and its SHA-256 or "-".
set -eu
while [ $# -gt 0 ]; do
  url=$1 path=$2 sha256=$3
  shift 3
  [ -e "$path" ] && continue
  mkdir -p "${path%/*}"
  (
    flock 9  # pods may share a claim
    [ -e "$path" ] && exit
    echo "Downloading $url"
    curl --fail --silent --show-error --location --continue-at - --speed-time 60 \
      ${HF_TOKEN:+--oauth2-bearer "$HF_TOKEN"} --output "$path.part" --url "$url" || case $? in
        33 | 36) rm "$path.part"; exit 1 ;;  # it cannot be resumed
        *) exit 1 ;;
      esac
    if [ "$sha256" != - ] && [ "$(sha256sum <"$path.part")" != "$sha256  -" ]; then
      rm "$path.part"
      echo "error: $path does not match its checksum" >&2
      exit 1
    fi
    mv "$path.part" "$path"
  ) 9>"$path.lock"
  rm -f "$path.lock"
done
