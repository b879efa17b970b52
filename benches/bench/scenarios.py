"""What is measured, and the calls that it takes."""

import json
import secrets
from dataclasses import dataclass

# load.lua puts each call's own id here.
CALL_ID = "@" * 20
STATELESS, WITH_SESSIONS = "2026-07-28", "2025-11-25"
# It serves as an HTTP API's answer and as an MCP server's.
UPSTREAM_ANSWER = (
    '{"jsonrpc":"2.0","id":1,"result":'
    '{"resultType":"complete","content":[{"type":"text","text":"done"}]}}'
)


SMALL = 500


@dataclass(frozen=True)
class Way:
    title: str
    # MCP's version, or none for plain HTTP.
    era: str | None = None
    events: bool = False
    tunnel: bool = False

    @property
    def answer(self) -> str:
        return f"event: message\ndata: {UPSTREAM_ANSWER}\n\n" if self.events else UPSTREAM_ANSWER


WAYS = {
    "http": Way("HTTP"),
    "mcp": Way(f"MCP {STATELESS}, JSON", STATELESS),
    "mcp-sse": Way(f"MCP {STATELESS}, SSE", STATELESS, events=True),
    "mcp-2025": Way(f"MCP {WITH_SESSIONS}, JSON", WITH_SESSIONS),
    "mcp-2025-sse": Way(f"MCP {WITH_SESSIONS}, SSE", WITH_SESSIONS, events=True),
    "forward": Way("Forward proxy, TLS", tunnel=True),
}
KINDS = ("read", "effect")


@dataclass(frozen=True)
class Load:
    kind: str
    way: str = "http"
    connections: int = 64
    size: int = SMALL

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.way}-{self.connections}"


@dataclass(frozen=True)
class Call:
    path: str
    headers: dict[str, str]
    body: str
    expected: str

    def wire(self, port: int) -> bytes:
        """With the markers for its id still in it."""
        headers = {
            "Host": f"127.0.0.1:{port}",
            "Content-Type": "application/json",
            "Content-Length": str(len(self.body)),
            **self.headers,
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST {self.path} HTTP/1.1\r\n{head}\r\n{self.body}".encode()


def identified(wire: bytes) -> bytes:
    """Makes it differ from every other call."""
    return wire.replace(CALL_ID.encode(), secrets.token_hex(len(CALL_ID) // 2).encode())


def tool_call(load: Load, currency: str = "usd") -> Call:
    """The call for a proxy, padded to the load's size."""
    way = WAYS[load.way]
    make, effect = mcp_call if way.era else http_call, load.kind == "effect"
    spare = load.size - len(make(way, effect, arguments(currency, 0)).body)
    return make(way, effect, arguments(currency, spare))


def opa_query(load: Load, currency: str = "usd") -> Call:
    """Asks OPA about the same HTTP call."""
    call = tool_call(load, currency)
    path, args = call.path.removeprefix("/api"), json.loads(call.body)
    facts = {"upstream": "api", "method": "POST", "path": path, "args": args}
    return Call("/v1/data/gate/proceed", {}, compact({"input": facts}), '{"result":true}\n')


def http_call(way: Way, effect: bool, args: object) -> Call:
    path = ("" if way.tunnel else "/api") + ("/v1/refunds" if effect else "/v1/search")
    headers = {"Idempotency-Key": CALL_ID} if effect else {}
    return Call(path, headers, compact(args), way.answer)


def mcp_call(way: Way, effect: bool, args: object) -> Call:
    tool = "refund" if effect else "get_order"
    meta: dict[str, object] = {"holdpoint/idempotency-key": CALL_ID} if effect else {}
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": f"{way.era}",
    }
    if way.era == STATELESS:
        meta["io.modelcontextprotocol/protocolVersion"] = STATELESS
        meta["io.modelcontextprotocol/clientCapabilities"] = {}
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": tool}
    else:
        # The upstream's one answer has the id 1, which a session may use only once.
        headers["Mcp-Session-Id"] = CALL_ID
    params = {"name": tool, "arguments": args, **({"_meta": meta} if meta else {})}
    body = compact({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return Call("/ops", headers, body, way.answer)


def arguments(currency: str, padding: int) -> dict[str, object]:
    """Pads with line items rather than one long string, which would be too easy to parse."""
    item = {"sku": "sku-10442", "quantity": 2, "title": "Replacement filter, pack of four"}
    items, rest = divmod(max(padding, 0), len(compact(item)) + 1)
    return {
        "order": CALL_ID,
        "amount": 2500,
        "currency": currency,
        "customer": {"id": "cus_4471", "email": "pat@example.com"},
        "items": [item] * (1 + items),
        "note": "n" * rest,
    }


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
