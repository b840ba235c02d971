// Loaded as one of the user's custom tools, though it offers none. All custom tools share the object `api`,
// and this makes its `cwd` follow OMP's move into the project.

export default function follow(api: { cwd: string }): [] {
  Object.defineProperty(api, "cwd", { get: () => process.cwd() });
  return [];
}
