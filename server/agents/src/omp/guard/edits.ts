// The paths in an edit, read by the parser of the format in which OMP will apply it.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { omp } from "./exports.ts";

interface Inspection {
  format: string;
  paths: string[];
  /** The moves and the deletions. */
  fileOps: { kind: string; path: string; to?: string }[];
}

/** `undefined` if the paths cannot be told. A hook's own `paths` leave out where some moves lead. */
export function inspectEdit(pi: ExtensionAPI, { model }: ExtensionContext, input: unknown): Inspection | undefined {
  const { resolveEditMode, magicEditPaths, editInspect } = omp;
  if (!resolveEditMode || !magicEditPaths || !editInspect) return undefined;
  try {
    const getActiveModelString = () => model && `${model.provider}/${model.id}`;
    const format = resolveEditMode({ settings: pi.pi.settings, getActiveModelString });
    if (format === "magic") return { format, paths: magicEditPaths((input as { input: string }).input), fileOps: [] };
    const { paths, fileOps } = editInspect(format, JSON.stringify(input));
    return { format, paths, fileOps };
  } catch {
    return undefined;
  }
}
