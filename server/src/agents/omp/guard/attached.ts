// OMP reads each file that a prompt mentions as `@path`. Text that came attached is data, and mentions nothing.

/** From the first attachment of a prompt to the end of its last, as the daemon frames them. */
const ATTACHED = /<context ref=.*<\/context>/s;

/** OMP finds mentions with `matchAll` and a pattern that starts at the sign. Only that search sees changed text. */
export function skipMentionsInAttachedText(): void {
  const { matchAll } = String.prototype;
  String.prototype.matchAll = function (this: string, pattern: RegExp) {
    const seeksMentions = pattern instanceof RegExp && pattern.source.startsWith("@(");
    const text = seeksMentions ? this.replace(ATTACHED, (attached) => attached.replaceAll("@", " ")) : this;
    return matchAll.call(text, pattern);
  };
}
