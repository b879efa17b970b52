// A real OpenID provider on a free local port. It prints its issuer, then reads the console's redirect URI.
// Its own login form takes any password, and a login such as `ann.finance` is in the group after the dot.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
console.log(issuer);
const [redirect] = await once(createInterface({ input: process.stdin }), "line");

const provider = new Provider(issuer, {
  clients: [{ client_id: "console", client_secret: process.argv[2], redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, sub) => {
    const [name, group] = sub.split(".");
    const claims = { sub, email: `${name}@example.com`, email_verified: true, groups: [group] };
    return { accountId: sub, claims: () => claims };
  },
});
server.on("request", provider.callback());
console.log("ready");
