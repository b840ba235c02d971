// A language server in the sandbox may be the model's own program. OMP reads and edits the files that its messages
// name, from inside the runtime, so each such name passes the gate first.

import type { Daemon } from "../../pi_rpc/channel.ts";

const HEADER = /content-length/i;
const HEADER_BYTES = "content-length".length;
const END_OF_HEAD = "\r\n\r\n";
const MOST_BYTES = 64 * 1024 * 1024;
const ADDRESS_FIELDS = ["uri", "targetUri", "oldUri", "newUri", "scopeUri"];
/** Takes the place of an address that is refused. */
const NOWHERE = "file:///dev/null/outside-the-sandbox";

/** Output that has no header of that protocol in it is left as it is. */
export function vetMessages(child: Bun.Subprocess, daemon: Daemon): void {
  if (!(child.stdout instanceof ReadableStream)) return;
  const messages = new Messages();
  const vetted = new TransformStream<Uint8Array, Uint8Array>({
    async transform(bytes, output) {
      if (!messages.take(bytes)) return output.enqueue(bytes);
      for (let body = messages.next(); body !== undefined; body = messages.next()) {
        const json = JSON.stringify(await withVettedAddresses(body, daemon));
        output.enqueue(Buffer.from(`Content-Length: ${Buffer.byteLength(json)}${END_OF_HEAD}${json}`));
      }
    },
  });
  Object.defineProperty(child, "stdout", { value: child.stdout.pipeThrough(vetted) });
}

class Messages {
  #hasBegun = false;
  /** Before the first header, only the last few bytes. */
  #pending: Buffer = Buffer.alloc(0);

  /** False if these bytes are no part of the protocol. */
  take(bytes: Uint8Array): boolean {
    this.#pending = Buffer.concat([this.#pending, bytes]);
    if (this.#pending.length > MOST_BYTES) throw new Error("a language server's message is too long");
    this.#hasBegun ||= HEADER.test(this.#pending.toString("latin1"));
    if (!this.#hasBegun) this.#pending = this.#pending.subarray(-HEADER_BYTES);
    return this.#hasBegun;
  }

  /** The next whole message. What is no message is dropped. */
  next(): unknown {
    for (;;) {
      const headEnd = this.#pending.indexOf(END_OF_HEAD);
      if (headEnd < 0) return undefined;
      const length = /content-length: *(\d+)/i.exec(this.#pending.toString("latin1", 0, headEnd))?.[1] ?? 0;
      const start = headEnd + END_OF_HEAD.length;
      const end = start + Number(length);
      if (this.#pending.length < end) return undefined;
      const text = this.#pending.toString("utf8", start, end);
      this.#pending = this.#pending.subarray(end);
      try {
        return JSON.parse(text);
      } catch {}
    }
  }
}

async function withVettedAddresses(message: unknown, daemon: Daemon): Promise<unknown> {
  const verdicts = new Map<string, Promise<string>>();
  const vet = (address: unknown) => {
    if (typeof address !== "string") return NOWHERE;
    if (!verdicts.has(address)) verdicts.set(address, vetAddress(address, daemon));
    return verdicts.get(address) as Promise<string>;
  };
  const visit = async (value: unknown, parent: string): Promise<unknown> => {
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return Promise.all(value.map((item) => visit(item, "")));
    const fields: [string, unknown][] = [];
    for (const [name, field] of Object.entries(value)) {
      const isAddress = ADDRESS_FIELDS.includes(name) && field !== null;
      // The edits of a workspace are listed by their files' addresses.
      const key = parent === "changes" ? await vet(name) : name;
      fields.push([key, isAddress ? await vet(field) : await visit(field, name)]);
    }
    return Object.fromEntries(fields);
  };
  return visit(message, "");
}

/** OMP reads an odd address more loosely than a URL is read, so only a plain one is kept. */
async function vetAddress(address: string, daemon: Daemon): Promise<string> {
  if (!address.startsWith("file:///") || /[#?\\]/.test(address)) return NOWHERE;
  try {
    await daemon.call("open", { path: Bun.fileURLToPath(address), own: [] });
    return address;
  } catch {
    return NOWHERE;
  }
}
