#include "ulp/ipoib/ip.h"

#include <arpa/inet.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

enum {
	IPV4_ERROR_MAX = 576,
	EXTENSION_UNIT = 8,
	HOP_LIMIT = 255, /* neighbour discovery demands it */
};

static bool summarise_v4(const uint8_t *bytes, uint32_t length, struct ip_summary *summary)
{
	const struct iphdr *header = (const struct iphdr *)bytes;
	const uint16_t size = (uint16_t)(header->ihl * 4), flags = be16toh(header->frag_off);

	*summary = (struct ip_summary){
		.source = ipv4_mapped((struct in_addr){ header->saddr }),
		.destination = ipv4_mapped((struct in_addr){ header->daddr }),
		.length = be16toh(header->tot_len),
		.transport = size,
		.shared = size,
		.protocol = header->protocol,
		.fragment = flags & (IP_MF | IP_OFFMASK),
		.dont_fragment = flags & IP_DF,
	};
	return size >= sizeof(*header) && size <= summary->length && summary->length <= length;
}

/* Stops at a fragment header, since what follows one may be anything. */
static bool skip_extensions(const uint8_t *bytes, struct ip_summary *summary)
{
	while (summary->protocol == IPPROTO_HOPOPTS || summary->protocol == IPPROTO_ROUTING ||
	       summary->protocol == IPPROTO_DSTOPTS) {
		const uint32_t at = summary->transport;

		if (at + EXTENSION_UNIT > summary->length)
			return false;
		const uint32_t end = at + (bytes[at + 1] + 1U) * EXTENSION_UNIT;

		if (end > MIN(summary->length, UINT16_MAX))
			return false;
		if (summary->protocol != IPPROTO_DSTOPTS || bytes[at] == IPPROTO_FRAGMENT) {
			summary->shared = (uint16_t)end;
			summary->shared_next = (uint16_t)at;
		}
		summary->protocol = bytes[at];
		summary->transport = (uint16_t)end;
	}
	summary->fragment = summary->protocol == IPPROTO_FRAGMENT;
	return !summary->fragment ||
	       summary->transport + sizeof(struct ip6_frag) <= summary->length;
}

static bool summarise_v6(const uint8_t *bytes, uint32_t length, struct ip_summary *summary)
{
	const struct ip6_hdr *header = (const struct ip6_hdr *)bytes;

	*summary = (struct ip_summary){
		.source = header->ip6_src,
		.destination = header->ip6_dst,
		.length = sizeof(*header) + be16toh(header->ip6_plen),
		.transport = sizeof(*header),
		.shared = sizeof(*header),
		.shared_next = offsetof(struct ip6_hdr, ip6_nxt),
		.protocol = header->ip6_nxt,
		.ipv6 = true,
	};
	return summary->length <= length && !ip_is_v4(&summary->source) &&
	       !ip_is_v4(&summary->destination) && skip_extensions(bytes, summary);
}

bool ip_summarise(const uint8_t *bytes, uint32_t length, struct ip_summary *summary)
{
	if (length >= sizeof(struct iphdr) && bytes[0] >> 4 == 4)
		return summarise_v4(bytes, length, summary);
	return length >= sizeof(struct ip6_hdr) && bytes[0] >> 4 == 6 &&
	       summarise_v6(bytes, length, summary);
}

uint32_t ip_tcp_headers(const uint8_t *bytes, const struct ip_summary *summary)
{
	if (summary->protocol != IPPROTO_TCP || summary->fragment ||
	    summary->transport + sizeof(struct tcphdr) > summary->length)
		return 0;
	const uint32_t size = ((const struct tcphdr *)(bytes + summary->transport))->doff * 4U;
	const uint32_t end = summary->transport + size;

	return size >= sizeof(struct tcphdr) && end <= summary->length ? end : 0;
}

void ip_set_length(uint8_t *bytes, uint32_t length)
{
	struct iphdr *header = (struct iphdr *)bytes;

	if (bytes[0] >> 4 == 6) {
		((struct ip6_hdr *)bytes)->ip6_plen =
			htobe16((uint16_t)(length - sizeof(struct ip6_hdr)));
		return;
	}
	header->tot_len = htobe16((uint16_t)length);
	header->check = 0;
	header->check = ip_checksum(ip_sum(bytes, header->ihl * 4U));
}

uint32_t ip_write_header(uint8_t *bytes, const struct ip_summary *summary, uint32_t length)
{
	const uint32_t size = summary->ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr);

	if (summary->ipv6)
		*(struct ip6_hdr *)bytes = (struct ip6_hdr){ .ip6_flow = htobe32(6U << 28),
			                                     .ip6_nxt = summary->protocol,
			                                     .ip6_hlim = HOP_LIMIT,
			                                     .ip6_src = summary->source,
			                                     .ip6_dst = summary->destination };
	else
		*(struct iphdr *)bytes =
			(struct iphdr){ .version = 4,
			                .ihl = size / 4,
			                .ttl = HOP_LIMIT,
			                .protocol = summary->protocol,
			                .saddr = ip_v4(&summary->source).s_addr,
			                .daddr = ip_v4(&summary->destination).s_addr };
	ip_set_length(bytes, size + length);
	return size;
}

typedef uint64_t lanes_t __attribute__((vector_size(32)));

/* `all` wraps, but less the high halves it still gives the sum of the low halves. */
static ALWAYS_INLINE uint64_t sum_lanes(const uint8_t *bytes, size_t size)
{
	lanes_t all[2] = { 0 }, high[2] = { 0 }, first, second;

	for (const uint8_t *end = bytes + size; bytes < end; bytes += sizeof(all)) {
		memcpy(&first, bytes, sizeof(first));
		memcpy(&second, bytes + sizeof(first), sizeof(second));
		all[0] += first;
		all[1] += second;
		high[0] += first >> 32;
		high[1] += second >> 32;
	}
	const lanes_t highs = high[0] + high[1], total = all[0] + all[1] - (highs << 32) + highs;

	return total[0] + total[1] + total[2] + total[3];
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static uint64_t sum_with_avx2(const uint8_t *bytes, size_t size)
{
	return sum_lanes(bytes, size);
}
#endif

/* Not by target_clones, which clang 14 cannot link with LTO. */
static uint64_t sum_blocks(const uint8_t *bytes, size_t size)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		return sum_with_avx2(bytes, size);
#endif
	return sum_lanes(bytes, size);
}

uint64_t ip_sum(const uint8_t *bytes, size_t size)
{
	size_t at = size - size % (2 * sizeof(lanes_t));
	uint64_t sum = at ? sum_blocks(bytes, at) : 0;
	uint32_t word;

	for (; at + sizeof(word) <= size; at += sizeof(word)) {
		memcpy(&word, bytes + at, sizeof(word));
		sum += word;
	}
	for (; at < size; at++)
		sum += htobe16((uint16_t)(at % 2 ? bytes[at] : bytes[at] << 8));
	return sum;
}

/* The prefix of a mapped address sums to all ones, which counts as zero. */
uint64_t ip_pseudo_sum(const struct ip_summary *summary, uint32_t transport_length)
{
	uint64_t sum = (uint64_t)htobe32(transport_length) + htobe32(summary->protocol);

	for (size_t i = 0; i < ARRAY_SIZE(summary->source.s6_addr32); i++)
		sum += (uint64_t)summary->source.s6_addr32[i] + summary->destination.s6_addr32[i];
	return sum;
}

uint16_t ip_checksum(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)~sum;
}

/* Errors are never sent about errors, nor about fragments but the first. */
static bool deserves_error(const uint8_t *bytes, const struct ip_summary *summary)
{
	const uint8_t *next = bytes + summary->transport;

	if (ip_is_unspecified(&summary->source) || summary->transport == summary->length)
		return false;
	if (summary->ipv6 && summary->fragment)
		return !(((const struct ip6_frag *)next)->ip6f_offlg & IP6F_OFF_MASK);
	if (summary->ipv6)
		return summary->protocol != IPPROTO_ICMPV6 || *next & ICMP6_INFOMSG_MASK;
	return !(be16toh(((const struct iphdr *)bytes)->frag_off) & IP_OFFMASK) &&
	       (summary->protocol != IPPROTO_ICMP || ICMP_INFOTYPE(*next));
}

/* The two versions of ICMP have the same layout here. */
static struct icmp6_hdr error_header(bool ipv6, enum ip_error error, uint32_t mtu)
{
	if (error == IP_ERROR_TOO_BIG)
		return (struct icmp6_hdr){ .icmp6_type = ipv6 ? ICMP6_PACKET_TOO_BIG : ICMP_UNREACH,
			                   .icmp6_code = ipv6 ? 0 : ICMP_FRAG_NEEDED,
			                   .icmp6_mtu = htobe32(mtu) };
	return (struct icmp6_hdr){ .icmp6_type = ipv6 ? ICMP6_DST_UNREACH : ICMP_UNREACH,
		                   .icmp6_code =
		                           ipv6 ? ICMP6_DST_UNREACH_ADDR : ICMP_HOST_UNREACH };
}

uint32_t ip_write_error(uint8_t bytes[IPV6_LEAST_MTU], const struct ip_packet *about,
                        enum ip_error error, uint32_t mtu)
{
	struct ip_summary summary;

	if (!ip_summarise(about->bytes, about->length, &summary) ||
	    !deserves_error(about->bytes, &summary))
		return 0;
	const uint32_t room = summary.ipv6 ? IPV6_LEAST_MTU - sizeof(struct ip6_hdr)
	                                   : IPV4_ERROR_MAX - sizeof(struct iphdr);
	const uint32_t length = MIN(sizeof(struct icmp6_hdr) + about->length, room);

	summary.destination = summary.source;
	summary.protocol = summary.ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
	const uint32_t start = ip_write_header(bytes, &summary, length);
	struct icmp6_hdr *icmp = (struct icmp6_hdr *)(bytes + start);

	*icmp = error_header(summary.ipv6, error, mtu);
	memcpy(icmp + 1, about->bytes, length - sizeof(*icmp));
	icmp->icmp6_cksum = ip_checksum(ip_sum(bytes + start, length) +
	                                (summary.ipv6 ? ip_pseudo_sum(&summary, length) : 0));
	return start + length;
}

struct in6_addr ip_network(const struct in6_addr *address, unsigned prefix)
{
	struct in6_addr network;

	for (size_t i = 0; i < ARRAY_SIZE(network.s6_addr32); i++, prefix -= MIN(prefix, 32))
		network.s6_addr32[i] =
			address->s6_addr32[i] &
			htobe32((uint32_t) ~(UINT64_C(0xffffffff) >> MIN(prefix, 32)));
	return network;
}
