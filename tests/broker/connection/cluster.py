"""A Redis Cluster of three primaries, with one of the test project's queues on each."""

from collections import Counter
from contextlib import ExitStack, contextmanager

from redis.crc import key_slot

from tests.broker.connection.replication import SYNC_AT_ONCE, wait_until_following
from tests.support.servers import HOST, RedisServer, free_port
from tests.support.waiting import wait_for

QUEUES = ("default", "mail", "orders")


def slot_of(queue):
    return key_slot(queue.encode())


class Node(RedisServer):
    def __init__(self, node_timeout):
        self.bus_port = free_port()
        super().__init__(
            *("--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)),
            *("--cluster-node-timeout", str(node_timeout * 1000)),
            *("--cluster-replica-validity-factor", "0", "--cluster-require-full-coverage", "no"),
            *("--cluster-allow-replica-migration", "no", *SYNC_AT_ONCE),
        )

    def cluster(self, *arguments):
        return self.client.execute_command("CLUSTER", *arguments)

    @property
    def id(self):
        return self.cluster("MYID")

    def knows(self, other):
        return any(
            line.startswith(other.id) and b"handshake" not in line
            for line in self.cluster("NODES").splitlines()
        )


class Cluster(ExitStack):
    """`homes` has each queue's primary. Like a RedisServer, it has a `url` and a `client`."""

    def __init__(self, node_timeout=15):
        super().__init__()
        self._node_timeout = node_timeout
        self.nodes = []

    def __enter__(self):
        try:
            self._form()
        except BaseException:
            self.close()
            raise
        return self

    def _form(self):
        queues = sorted(QUEUES, key=slot_of)
        self.homes = {queue: self._add_node() for queue in queues}
        starts = [0, *map(slot_of, queues[1:])]
        for epoch, (node, start, end) in enumerate(
            zip(self.nodes, starts, [*starts[1:], 16384], strict=True), 1
        ):
            node.cluster("SET-CONFIG-EPOCH", epoch)
            node.cluster("ADDSLOTSRANGE", start, end - 1)
        for node in self.nodes:
            self._introduce(node)
        for node in self.nodes:
            wait_for(lambda node=node: b"cluster_state:ok" in node.cluster("INFO"), 30)
        self.url = self.homes["default"].url
        self.client = WholeCluster(self.homes)

    def _add_node(self):
        self.nodes.append(node := self.enter_context(Node(self._node_timeout)))
        return node

    def _introduce(self, node):
        others = [other for other in self.nodes if other is not node]
        for other in others:
            node.cluster("MEET", HOST, other.port, other.bus_port)
        wait_for(lambda: all(node.knows(other) and other.knows(node) for other in others), 30)

    def add_replica(self, queue):
        self._introduce(replica := self._add_node())
        replica.cluster("REPLICATE", self.homes[queue].id)
        wait_until_following(replica)
        # A node votes only for what it knows to be a replica.
        wait_for(lambda: all(b"slave" in node.cluster("NODES") for node in self.nodes), 30)
        return replica

    @contextmanager
    def moving(self, queue, target):
        """Moves a slot as `redis-cli --cluster reshard` does. Yields what moves the keys."""
        slot, source = slot_of(queue), self.homes[queue]

        def move(*keys):
            source.client.execute_command("MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *keys)

        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)
        try:
            yield move
        finally:
            while keys := source.cluster("GETKEYSINSLOT", slot, 10):
                move(*keys)
            # The next move must outrank this one, which a node cannot know before the others do.
            wait_for(lambda: len({_epoch(node) for node in self.nodes}) == 1, 30)
            for node in dict.fromkeys([target, source, *self.homes.values()]):
                node.cluster("SETSLOT", slot, "NODE", target.id)
            self.homes[queue] = target


def _epoch(node):
    return node.cluster("INFO").partition(b"cluster_current_epoch:")[2].split()[0]


class WholeCluster:
    """As much of a client as the tests that are shared with a single server use."""

    def __init__(self, homes):
        self._homes = homes
        self._clients = [node.client for node in homes.values()]

    def __getattr__(self, command):
        def send(key, *arguments):
            name = key.decode() if isinstance(key, bytes) else key
            home = self._homes[name[name.index("{") + 1 : name.index("}")]]
            return getattr(home.client, command)(key, *arguments)

        return send

    def flushall(self):
        for client in self._clients:
            client.flushall()

    def config_resetstat(self):
        for client in self._clients:
            client.config_resetstat()

    def keys(self, pattern):
        return [key for client in self._clients for key in client.keys(pattern)]

    scan_iter = keys

    def pubsub_numsub(self, channel):
        return [(channel, sum(client.pubsub_numsub(channel)[0][1] for client in self._clients))]

    def info(self, section):
        """The sums of the nodes' counts."""
        sums = {}
        for client in self._clients:
            for name, value in client.info(section).items():
                if isinstance(value, dict):
                    sums[name] = sums.get(name, Counter()) + Counter(value)
                elif isinstance(value, int):
                    sums[name] = sums.get(name, 0) + value
        return sums
