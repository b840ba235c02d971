// Runs before OMP where the operator has fixed its argument list, and adds the arguments that load the guard.

import { readSetup } from "../../pi_rpc/channel.ts";

process.argv.push(...(readSetup()?.arguments ?? []));
