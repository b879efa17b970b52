"""One set of rules, written out for Holdpoint and for OPA."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Rule:
    then: str
    match: dict[str, str]
    cel: str = ""
    rego: str = ""
    options: dict[str, object] = field(default_factory=dict)


READ_ONLY: dict[str, object] = {"read_only": True}
APPROVAL: dict[str, object] = {"approvals": 1}

# Every measured call meets one `allow`, and has the three conditions on "*" evaluated.
BASE = [
    Rule("allow", {"upstream": "api", "method": "POST", "path": "/v1/search"}, options=READ_ONLY),
    Rule("allow", {"upstream": "api", "method": "POST", "path": "/v1/refunds"}),
    Rule("allow", {"upstream": "ops", "tool": "get_*"}, options=READ_ONLY),
    Rule("allow", {"upstream": "ops", "tool": "refund"}),
    Rule("hold", {"upstream": "*"}, "args.amount > 10000", "input.args.amount > 10000", APPROVAL),
    Rule(
        "deny",
        {"upstream": "*"},
        '!(args.currency in ["usd", "eur"])',
        'not input.args.currency in {"usd", "eur"}',
    ),
    Rule(
        "deny",
        {"upstream": "*"},
        'args.customer.email.endsWith("@blocked.example")',
        'endswith(input.args.customer.email, "@blocked.example")',
    ),
    Rule("hold", {"tool": "deploy"}, 'args.env == "prod"', 'input.args.env == "prod"', APPROVAL),
    Rule("deny", {"tool": "drop_*"}),
    Rule("deny", {"upstream": "api", "method": "DELETE"}),
]


def make_rules(count: int) -> list[Rule]:
    """The base rules, then rules about other tools and paths."""
    rules = list(BASE)
    for n in range(len(BASE), count):
        match = {"upstream": "ops", "tool": f"tool_{n}"}
        if n % 2:
            match = {"upstream": "api", "method": "POST", "path": f"/v1/kind{n}/*"}
        rules.append(Rule("deny", match, f"args.amount > {n}", f"input.args.amount > {n}"))
    return rules


def with_budgets(rules: list[Rule]) -> list[Rule]:
    """Gives each rule that allows an effect a budget that no run can use up."""
    options: dict[str, object] = {"budget": {"sum": "args.amount", "max": 10**15, "per": "1h"}}
    return [
        replace(rule, options=options) if rule.then == "allow" and not rule.options else rule
        for rule in rules
    ]


def as_yaml(rules: Sequence[Rule]) -> str:
    lines = ["rules:"]
    for n, rule in enumerate(rules):
        entry = {"name": f"rule-{n}", "match": rule.match, "then": rule.then, **rule.options}
        if rule.cel:
            entry["when"] = rule.cel
        lines.append(f"  - {json.dumps(entry)}")
    return "\n".join(lines) + "\n"


def as_rego(rules: Sequence[Rule]) -> str:
    lines = ["package gate", "default proceed := false", "proceed if { allow; not deny; not hold }"]
    for rule in rules:
        tests = [rego_match(name, glob) for name, glob in rule.match.items() if glob != "*"]
        if rule.rego:
            tests.append(rule.rego)
        lines.append(f"{rule.then} if {{ {'; '.join(tests)} }}")
    return "\n".join(lines) + "\n"


def rego_match(name: str, glob: str) -> str:
    # OPA indexes both of these forms.
    if "*" in glob:
        return f'glob.match("{glob}", ["/"], input.{name})'
    return f'input.{name} == "{glob}"'
