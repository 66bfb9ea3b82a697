"""Redis's data as the plain commands that make it, which any version of Redis takes."""


def dump(client):
    for key in sorted(client.scan_iter()):
        for name, *arguments in _commands(client, key):
            yield [name, *map(_as_text, (key, *arguments))]
        for group in client.xinfo_groups(key) if client.type(key) == b"stream" else ():
            yield ["XGROUP", "CREATE", _as_text(key), _as_text(group["name"]), "$"]
        # The time that was left, so that no key has expired when it is loaded.
        if (seconds := client.ttl(key)) > 0:
            yield ["EXPIRE", _as_text(key), str(seconds)]


def load(client, commands):
    pipeline = client.pipeline()
    for name, *arguments in commands:
        pipeline.execute_command(
            name, *(text.encode(errors="surrogateescape") for text in arguments)
        )
    pipeline.execute()


def _commands(client, key):
    match client.type(key):
        case b"string":
            return [("SET", client.get(key))]
        case b"hash":
            return [("HSET", *pair) for pair in sorted(client.hgetall(key).items())]
        case b"list":
            return [("RPUSH", entry) for entry in client.lrange(key, 0, -1)]
        case b"set":
            return [("SADD", member) for member in sorted(client.smembers(key))]
        case b"zset":
            scored = client.zrange(key, 0, -1, withscores=True)
            return [("ZADD", f"{score:.17g}", member) for member, score in scored]
        case b"stream":
            return _stream_commands(client, key)
        case other:
            raise NotImplementedError(f"{key} is a {other}, which this cannot save yet.")


def _stream_commands(client, key):
    commands = [
        ("XADD", entry_id, *(part for pair in fields.items() for part in pair))
        for entry_id, fields in client.xrange(key)
    ]
    # An empty stream still knows its last id.
    last_id = client.xinfo_stream(key)["last-generated-id"]
    return commands or [("XADD", "MAXLEN", "0", last_id, "-", "-")]


def _as_text(value):
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")
