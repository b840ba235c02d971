// Loaded as one of the user's custom tools. They share this object, whose directory then follows the move into the project.

export default function follow(api: { cwd: string }): [] {
  Object.defineProperty(api, "cwd", { get: () => process.cwd() });
  return [];
}
