# Handles the messages of one Redis stream, one at a time, and notes all that it does in a list.
stream=orders:$KUBE_HANDOVER_SHARD
redis() { redis-cli -h 10.77.0.1 "$@"; }
note() { redis rpush "notes:$KUBE_HANDOVER_SHARD" "$KUBE_HANDOVER_TOKEN $HOSTNAME $1" >/dev/null; }
trap 'stop=1' TERM
note begin
# First those that a predecessor has read and not acknowledged.
from=0 stop=
while [ -z "$stop" ]; do
    # shellcheck disable=SC2046 # The words are the stream, the id, the field and its value.
    set -- $(redis xreadgroup group consumers one count 1 block 500 streams "$stream" "$from")
    if [ -z "$2" ]; then
        from='>'
    else
        note "$4" && redis xack "$stream" consumers "$2" >/dev/null
    fi
done
note end
