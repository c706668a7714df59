#include "cli/commands.h"

#include "base/text.h"
#include "cli/cli.h"

#include <stdlib.h>

#define OR "\n       "
#define PORT_HELP                                                                                  \
	"PORT is SWITCH/N, HOST/DEVICE[/N] or an address; HOST/N is port N of each adapter.\n"

static int cmd_help(int argc, char **argv)
{
	if (argc > 2)
		return cli_usage("help", "unexpected '%s'", argv[2]);
	if (argc == 1) {
		commands_print_overview(stdout);
		return EXIT_SUCCESS;
	}
	const struct command *command = command_find(argv[1]);

	if (!command)
		return command_unknown(argv[1]);
	command_print_help(command);
	return EXIT_SUCCESS;
}

static int cmd_version(int argc, char **argv)
{
	if (argc > 1)
		return cli_usage("version", "unexpected '%s'", argv[1]);
	puts("softband " SOFTBAND_VERSION);
	return EXIT_SUCCESS;
}

/* clang-format off */
static const struct command COMMANDS[] = {
	{ "run", cmd_run, "run a program on a host of the fabric",
	  "softband run [--host HOST] [--sdp] [--ipoib] [--expect-traffic] [--private]" OR
	  "             [--topology FILE] [--sm builtin|none] [--partitions FILE]" OR
	  "             [--link infiniband|ethernet] [--roce ADDRESS] [--adapter MODEL|FILE]" OR
	  "             [--hosts N] [--rails R] [--radix K] [--] COMMAND...",
	  "Joins the fabric as HOST (default: the first) and becomes COMMAND. If the fabric is not\n"
	  "up, this starts the default one, which ends by itself after its last program.\n"
	  "--sdp carries its TCP sockets over SDP, wherever the peer has SDP too.\n"
	  "--ipoib runs it in the host's own network namespace, with a real interface ib0.\n"
	  "--expect-traffic fails, with 125, a job in which no byte crossed the fabric.\n"
	  "--private gives COMMAND and its children a fabric that nothing else shares, and prints\n"
	  "`why` if COMMAND fails. The options after it describe that fabric, as they do for `up`.\n"
	  "Exits with COMMAND's status; 125 if run itself fails, 126 if COMMAND cannot be run,\n"
	  "127 if it is not found.\n"
	  "It works through LD_PRELOAD, and for Go, static and musl programs through seccomp, which\n"
	  "shows them sysfs, interfaces and names. What is out of reach, and what to do:\n"
	  "  verbs without glibc    link with the shared glibc and libibverbs; in Go, use cgo\n"
	  "  seccomp is lacking     use Linux 5.9 or later, and a container that allows it\n"
	  "  a 32-bit program       build it for 64 bits\n"
	  "  a set-user-ID program  run a copy without the bit or the capabilities\n"
	  "  sudo                   drop it, as nothing here needs root; or `sudo softband run`\n"
	  "  env -i, and the like   put `softband run` after it, or keep LD_PRELOAD and SOFTBAND_*\n" },
	{ "check", cmd_check, "run a job on the hardest legal adapter, and report its bugs",
	  "softband check [--host HOST] [--seed S] [--runs N] [--pedantic] [--without FREEDOM,...]" OR
	  "               [--timeout SECONDS] [--suppress FILE] [--report FILE] [--expect-traffic]" OR
	  "               [--sdp] [--ipoib] [--topology FILE] [--sm builtin|none] [--partitions FILE]" OR
	  "               [--link infiniband|ethernet] [--roce ADDRESS] [--adapter MODEL|FILE]" OR
	  "               [--hosts N] [--rails R] [--radix K] [--] COMMAND...",
	  "COMMAND and its children get a private fabric, whose adapters delay and reorder all that\n"
	  "real ones may. Misused buffers, queues and objects are reported with file and line.\n"
	  "  --seed S           which schedule the adapters follow (default: 1)\n"
	  "  --runs N           run N times, with seeds S, S+1, ...\n"
	  "  --pedantic         also take the freedoms that common adapters do not\n"
	  "  --without FREEDOM  leave these freedoms out, to learn which one a failure needs\n"
	  "  --timeout SECONDS  end a run that takes longer, and report where it waits\n"
	  "  --suppress FILE    ignore the findings that match its lines, such as leak:libucp\n"
	  "  --report FILE      also write .json, .sarif, or .xml for JUnit\n"
	  "The other options are those of `run --private`. `man softband-check` has the rest.\n"
	  "Exits with 66 if it found an error; 125 if no program opened a device, or if check itself\n"
	  "fails; and otherwise with the status of the first run that failed.\n" },
	{ "explore", cmd_explore, "run a job once for each thing that can fail in it",
	  "softband explore [--host HOST] [--faults FAULT,...] [--jobs N] [--timeout SECONDS]" OR
	  "                 [--stall SECONDS] [--replay POINT] [--suppress FILE] [--report FILE]" OR
	  "                 [--seed S] [--pedantic] [--without FREEDOM,...] [--expect-traffic]" OR
	  "                 [--sdp] [--ipoib] [--topology FILE] [--sm builtin|none] [--partitions FILE]" OR
	  "                 [--link infiniband|ethernet] [--roce ADDRESS] [--adapter MODEL|FILE]" OR
	  "                 [--hosts N] [--rails R] [--radix K] [--] COMMAND...",
	  "A first run under `check`, which must pass, finds the failure points. Each then gets a run\n"
	  "in which it fails, and crashes, hangs and findings are reported.\n"
	  "  --faults FAULT,... only these: verb, cm-call, resolve, request, receive, drop, drop-all,\n"
	  "                     reject, veto, port-down, port-flap, kill, stall, power\n"
	  "  --jobs N           how many runs go at once (default: up to 4 for each CPU)\n"
	  "  --timeout SECONDS  when a run counts as hung (default: 32 plus 10 times the first run)\n"
	  "  --stall SECONDS    how long a peer is stopped for (default: 3)\n"
	  "  --replay POINT     run only that point, with the job's input and output, as for gdb\n"
	  "The other options are those of `check`. `man softband-explore` has the rest.\n"
	  "Exits with 66 if it found an error; 125 if the first run failed, or explore itself; or 0.\n" },
	{ "up", cmd_up, "start a fabric that stays until `down`",
	  "softband up [TOPOLOGY] [--sm builtin|none] [--partitions FILE] [--link infiniband|ethernet]" OR
	  "            [--hosts N] [--rails R] [--radix K] [--adapter MODEL|FILE]" OR
	  "softband up --roce ADDRESS [--adapter MODEL|FILE]",
	  "TOPOLOGY is the output of ibnetdiscover or an ibsim net file; - is standard input.\n"
	  "The default is four hosts, n1 to n4, on one switch.\n"
	  "--hosts makes N hosts without a file, each with an adapter on each of R separate subnets.\n"
	  "A rail is one switch with K ports (default 64), or a fat tree of them if N needs it.\n"
	  "--partitions takes the format of OpenSM's partitions.conf.\n"
	  "--adapter gives the hosts a real adapter's limits: see `softband help adapters`.\n"
	  "With --sm none, ports wait in INIT for `softband run -- opensm`.\n"
	  "--link ethernet makes the hosts look like RoCE ones, still over shared memory.\n"
	  "--roce makes one host, n1, which speaks RoCEv2 from that IP address of this machine.\n"
	  "RoCE has no authentication: use it only on a network that you trust.\n" },
	{ "down", cmd_down, "end the fabric",
	  "softband down",
	  "Programs that are still on it get a fatal device event.\n" },
	{ "status", cmd_status, "show the hosts, or one host's settings, ports and counters",
	  "softband status [HOST|SWITCH|PORT] [--json]" OR
	  "softband status --all [--json]" OR
	  "softband status --dot",
	  "--all lists the fabrics that are up, those of `run --private` too.\n"
	  "--dot draws the fabric for Graphviz, with failed links in red.\n" PORT_HELP },
	{ "set", cmd_set, "change a host's settings",
	  "softband set HOST|all KEY=VALUE..." OR
	  "softband set SWITCH|PORT port.mtu=VALUE",
	  "Settings take effect at once, for new connections. `softband status HOST` lists every\n"
	  "key. The value `default` restores one. The main keys:\n"
	  "  adapter      MODEL, FILE               the host's adapters, while none is open\n"
	  "  port.mtu     256 to 4096               what the host's ports can carry\n"
	  "  cm.mtu       256 to 4096               the largest path MTU that the host wants\n"
	  "  tavor_quirk  on, off                   cm.mtu of 1024\n"
	  "  cm.veto      announced, always, never  against whom cm.mtu is enforced\n"
	  "  cm.retry     on, off                   whether the host tries again after a veto\n"
	  "  cm.redirect  HOST, none                answer every REQ with a redirect\n"
	  "  ipoib.mode   connected, datagram       how ib0 sends, under `run --ipoib`\n"
	  "  ipoib.mtu    2044 to 65520             its MTU in connected mode\n"
	  "  memlock      bytes, unlimited          how much a process may lock: regions, queues\n" },
	{ "adapters", cmd_adapters, "list the adapter models, or show one's limits",
	  "softband adapters [MODEL|FILE] [--json]",
	  "FILE is a saved `ibv_devinfo -v`, and FILE:DEVICE one of its devices. Use a model with\n"
	  "`softband up --adapter MODEL`, or for one host with `softband set HOST adapter=MODEL`.\n" },
	{ "host", cmd_host, "add a host to the running fabric, or take one away",
	  "softband host add NEW-NAME SWITCH... [--rate RATE]" OR
	  "softband host remove HOST",
	  "The host gets an adapter for each SWITCH, cabled to a free port, or to that of SWITCH/N.\n"
	  "RATE is such as 4xHDR. `remove` takes its cables out, and kills its programs.\n" },
	{ "cable", cmd_cable, "put a cable into the running fabric, or take one out",
	  "softband cable add PORT PORT [--rate RATE]" OR
	  "softband cable remove PORT [--all] [--reset]" OR
	  "softband cable restore PORT",
	  "PORT is SWITCH/N, HOST/DEVICE[/N], an address, or a HOST with one port. `restore` puts a\n"
	  "port's last cable back. It takes a whole HOST or SWITCH too, as does `remove --all`.\n"
	  "--reset also makes the port forget its LID, and all else that a manager has set.\n" },
	{ "address", cmd_address, "change a RoCE port's addresses, and so its GID table",
	  "softband address add|remove PORT ADDRESS",
	  "For a fabric of `up --link ethernet`. PORT is HOST/DEVICE[/N], one of its addresses, or a\n"
	  "HOST with one port. ADDRESS is IPv4 or IPv6, and may end in /PREFIX.\n"
	  "As on Linux, an address takes the lowest free GID indexes and leaves holes behind, and\n"
	  "programs get IBV_EVENT_GID_CHANGE. `softband run -- show_gids` shows the table.\n" },
	{ "partitions", cmd_partitions, "show the partitions, or change them",
	  "softband partitions [FILE] [--json]",
	  "FILE replaces the built-in subnet manager's partitions at once. It is in the format of\n"
	  "OpenSM's partitions.conf, where a host's name may stand for its ports; - is standard input:\n"
	  "  Default=0x7fff, ipoib : ALL=limited, n1=full ;\n" },
	{ "wait", cmd_wait, "return once something listens on a host's port",
	  "softband wait HOST:PORT [--timeout SECONDS]",
	  "Waits for the fabric, then for an RDMA, SDP or TCP listener. Gives up after 30 seconds.\n"
	  "An address or HOST/DEVICE[/N], in place of HOST, asks for a listener that serves that port.\n" },
	{ "capture", cmd_capture, "record the fabric's packets for Wireshark",
	  "softband capture start FILE [HOST|SWITCH|PORT]" OR "softband capture stop",
	  "With a name, it records only what those ports send and receive.\n" PORT_HELP },
	{ "trace", cmd_trace, "record a timeline of requests for Perfetto",
	  "softband trace start FILE" OR "softband trace stop",
	  "FILE is JSON, for ui.perfetto.dev. It shows each request from its post to its poll, arrows\n"
	  "from Sends to their receives, CM events and faults. Programs may be running already.\n" },
	{ "fault", cmd_fault, "lose packets, fail verbs, pull cables or cut the power",
	  "softband fault drop|corrupt|duplicate|reorder|delay=TIME" OR
	  "               [--from HOST|SWITCH|PORT] [--to HOST|SWITCH|PORT]" OR
	  "               [--match KIND] [--attribute ATTRIBUTE]" OR
	  "               [--after N] [--count N] [--rate P] [--seed S]" OR
	  "softband fault errors PORT [--after N] [--count N] [--rate P] [--seed S]" OR
	  "softband fault error=STATUS|verb=NAME --host HOST[/DEVICE[/N]] [--match send|recv]" OR
	  "               [--after N] [--count N] [--rate P] [--seed S]" OR
	  "softband fault port-down|port-up HOST|SWITCH|PORT" OR
	  "softband fault crash HOST|SWITCH" OR
	  "softband fault degrade PORT RATE" OR
	  "softband fault guid HOST|SWITCH GUID" OR
	  "softband fault port-guid PORT GUID" OR
	  "softband fault lid PORT|SWITCH LID [--lmc N]" OR
	  "softband fault unplug|plug HOST/DEVICE" OR
	  "softband fault counter PORT COUNTER=VALUE..." OR
	  "softband fault list [--json]" OR
	  "softband fault remove ID" OR
	  "softband fault clear",
	  PORT_HELP
	  "`errors` makes a bad cable, which loses 5% of its packets unless --rate is given.\n"
	  "`counter` takes the names that perfquery and sysfs show.\n"
	  "KIND is cm.req, cm.rep, cm.rtu, cm.rej, cm.dreq, cm.drep, cm, send, write, read, atomic,\n"
	  "ack; or smp or gmp for management packets, with an ATTRIBUTE such as NodeInfo or 0x11.\n"
	  "STATUS is a completion status such as rem_access_err, and NAME a verb such as\n"
	  "reg_mr. The same seed and the same traffic give the same faults.\n"
	  "`list` shows each rule's ID. That of a disabled port or a crashed host is its name.\n" },
	{ "srp", cmd_srp, "serve, find and use disks over the fabric",
	  "softband srp serve [--host HOST] [--port N] [--read-only]" OR
	  "                   [--allow INITIATOR,... | --allow-any] FILE..." OR
	  "softband srp list [--host HOST[/DEVICE[/N]]] [--json]" OR
	  "softband srp nbd [--host HOST] [--lun N] [--timeout SECONDS] --socket PATH TARGET",
	  "`serve` makes the files or block devices LUNs 0, 1, ... of a SCSI RDMA Protocol target,\n"
	  "on port 5555 by default. An INITIATOR is a host, an IP address, ADDRESS/BITS, a port GUID\n"
	  "or an initiator port ID. `nbd` logs in, and offers one LUN on a Unix socket to NBD\n"
	  "clients; it waits 60 seconds for a target that has gone. Both stay in the foreground.\n"
	  "TARGET is a host, ADDRESS:PORT, or a Linux add_target string such as `list` prints.\n" },
	{ "why", cmd_why, "explain the recent failures, and any hang",
	  "softband why [--json] [--clear]",
	  "Failures are kept after the fabric has ended. A hang is explained while it lasts.\n"
	  "--clear forgets the failures once it has printed them.\n" },
	{ "queues", cmd_queues, "show each program's queues, and what its threads wait for",
	  "softband queues [HOST[/DEVICE[/N]]] [--json] [--watch]",
	  "Lists QPs, SRQs, CQs and CM IDs. It disturbs nothing, and works on a stopped program.\n"
	  "--watch redraws every second, with rates; with --json it prints a line each time.\n"
	  "For a private job, set SOFTBAND_FABRIC to the name that `softband status --all` lists.\n" },
	{ "rsh", cmd_rsh, "run a shell command on a host, in place of ssh",
	  "softband rsh [SSH-OPTION...] [USER@]HOST COMMAND...",
	  "Like ssh, it joins the words and hands them to a shell, and exits with 255 if it fails\n"
	  "itself. The working folder and the environment stay, and the machine's name is HOST.\n" },
	{ "ssh", cmd_ssh, "run a shell command on a host, or by ssh on another machine",
	  "softband ssh [SSH-OPTION...] [USER@]HOST COMMAND...",
	  "Under `run`, Open MPI and MPICH log in with it unless they are told otherwise.\n" },
	{ "negotiate", cmd_negotiate, "give a program on real RDMA devices the MTU veto and retry",
	  "softband negotiate [--mtu MTU] [--verbose] [--] COMMAND...",
	  "Becomes COMMAND, and needs no fabric. A listener vetoes a request above its port's MTU,\n"
	  "and a connecting program tries again after a veto.\n"
	  "  --mtu MTU  the largest path MTU wanted. It also caps QPs that are connected without\n"
	  "             librdmacm; for those, give it on both ends\n"
	  "  --verbose  print each veto, retry and cap on stderr\n" },
	{ "demo", cmd_demo, "show two hosts negotiating an MTU", "softband demo",
	  "It uses a fabric of its own, and needs rping and tshark.\n" },
	{ "help", cmd_help, "describe a command", "softband help [COMMAND]", "" },
	{ "version", cmd_version, "print the version", "softband version", "" },
	{ "ibdev2netdev", cmd_ibdev2netdev, NULL, "ibdev2netdev [-v]",
	  "Shows each port's network interface. It is on the PATH under `softband run`.\n" },
	{ "show_gids", cmd_show_gids, NULL, "show_gids [DEVICE]",
	  "Shows each port's GID table. It is on the PATH under `softband run`.\n" },
	{ "complete", cmd_complete, NULL, "softband complete -- WORD...",
	  "Tells a shell what the last WORD of a softband command may become.\n" },
	{ "supervise", cmd_supervise, NULL, "softband supervise FABRIC",
	  "The fabric's own process, which `up` and `run` start.\n" },
	{ "write-trace", cmd_write_trace, NULL, "softband write-trace FABRIC",
	  "Writes a trace's file. `trace start` starts it.\n" },
	{ "keep-ipoib", cmd_keep_ipoib, NULL, "softband keep-ipoib FABRIC",
	  "Holds the hosts' namespaces and runs their IPoIB drivers. `run --ipoib` starts it.\n" },
	{ "clean-up-job", cmd_clean_up_job, NULL, "softband clean-up-job FABRIC",
	  "Ends a private job if the `run --private` that started it does not.\n" },
};
/* clang-format on */

const struct command *command_at(size_t index)
{
	return index < ARRAY_SIZE(COMMANDS) ? &COMMANDS[index] : NULL;
}

const struct command *command_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(COMMANDS); i++)
		if (strcmp(COMMANDS[i].name, name) == 0)
			return &COMMANDS[i];
	return NULL;
}

int command_unknown(const char *name)
{
	struct nearest nearest = { .word = name };

	for (size_t i = 0; i < ARRAY_SIZE(COMMANDS); i++)
		if (COMMANDS[i].summary)
			nearest_offer(&nearest, COMMANDS[i].name);
	if (nearest_is_close(&nearest))
		cli_fail("unknown command '%s'; did you mean %s? `softband help` lists them", name,
		         nearest_names(&nearest));
	else
		cli_fail("unknown command '%s'; `softband help` lists them", name);
	return EXIT_USAGE;
}

void command_print_help(const struct command *command)
{
	printf("usage: %s\n", command->synopsis);
	if (command->summary)
		printf("\nTo %s.\n", command->summary);
	fputs(command->details, stdout);
}

void commands_print_overview(FILE *stream)
{
	fputs("usage: softband COMMAND [ARGUMENT...]\n\n"
	      "InfiniBand in software, for unmodified RDMA programs.\n\n",
	      stream);
	for (size_t i = 0; i < ARRAY_SIZE(COMMANDS); i++)
		if (COMMANDS[i].summary)
			fprintf(stream, "  %-11s%s\n", COMMANDS[i].name, COMMANDS[i].summary);
	fputs("\nEvery command acts on the fabric named by SOFTBAND_FABRIC (default: default).\n",
	      stream);
}
