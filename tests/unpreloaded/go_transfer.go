// Finds an active port by reading sysfs in Go, and writes a megabyte to its peer through libibverbs.
// The two sides meet by TCP, at a name that Go resolves.
//
//	go_transfer serve PORT
//	go_transfer HOST PORT
package main

/*
#cgo LDFLAGS: -libverbs
#include <infiniband/verbs.h>
#include <stdlib.h>

static struct ibv_mr *make_region(struct ibv_pd *pd, size_t size)
{
	return ibv_reg_mr(pd, calloc(1, size), size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
}

static int post_write(struct ibv_qp *qp, struct ibv_mr *mr, uint64_t address, uint32_t key)
{
	struct ibv_sge part = { (uintptr_t)mr->addr, mr->length, mr->lkey };
	struct ibv_send_wr *bad, request = { .sg_list = &part, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
	                                     .send_flags = IBV_SEND_SIGNALED, .wr.rdma = { address, key } };

	return ibv_post_send(qp, &request, &bad);
}
*/
import "C"

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"math/rand"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"
)

const size = 1 << 20

type endpoint struct {
	LID     uint16
	QP, Key uint32
	Address uint64
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func check(holds bool, what string) {
	if !holds {
		log.Fatal("cannot ", what)
	}
}

func attribute(port, name string) string {
	return strings.TrimSpace(string(must(os.ReadFile(filepath.Join(port, name)))))
}

func number(port, name string) uint64 {
	return must(strconv.ParseUint(attribute(port, name), 0, 64))
}

func findPort() string {
	for _, port := range must(filepath.Glob("/sys/class/infiniband/*/ports/1")) {
		if attribute(port, "state") == "4: ACTIVE" {
			return port
		}
	}
	log.Fatal("no port is active")
	return ""
}

func openDevice(name string) *C.struct_ibv_context {
	var count C.int
	list := C.ibv_get_device_list(&count)
	for _, device := range unsafe.Slice(list, count) {
		if C.GoString(C.ibv_get_device_name(device)) == name {
			return C.ibv_open_device(device)
		}
	}
	return nil
}

func connect(qp *C.struct_ibv_qp, peer endpoint) {
	settings := C.struct_ibv_qp_attr{
		port_num: 1, qp_access_flags: C.IBV_ACCESS_REMOTE_WRITE, path_mtu: C.IBV_MTU_1024,
		dest_qp_num: C.uint32_t(peer.QP), timeout: 14, retry_cnt: 7,
		ah_attr: C.struct_ibv_ah_attr{dlid: C.uint16_t(peer.LID), port_num: 1},
	}
	step := func(state uint32, mask C.int) {
		settings.qp_state = state
		check(C.ibv_modify_qp(qp, &settings, mask|C.IBV_QP_STATE) == 0, "modify the QP")
	}
	step(C.IBV_QPS_INIT, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS)
	step(C.IBV_QPS_RTR, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|
		C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER)
	step(C.IBV_QPS_RTS, C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_SQ_PSN|
		C.IBV_QP_MAX_QP_RD_ATOMIC)
}

func meet(host, port string) net.Conn {
	if host == "serve" {
		return must(must(net.Listen("tcp4", ":"+port)).Accept())
	}
	return must(net.Dial("tcp4", host+":"+port))
}

func main() {
	port := findPort()
	device := openDevice(filepath.Base(filepath.Dir(filepath.Dir(port))))
	check(device != nil, "open the device")
	pd, cq := C.ibv_alloc_pd(device), C.ibv_create_cq(device, 1, nil, nil, 0)
	region := C.make_region(pd, size)
	qp := C.ibv_create_qp(pd, &C.struct_ibv_qp_init_attr{send_cq: cq, recv_cq: cq, qp_type: C.IBV_QPT_RC,
		cap: C.struct_ibv_qp_cap{max_send_wr: 1, max_send_sge: 1}})
	check(region != nil && qp != nil, "create the queue pair")

	link := meet(os.Args[1], os.Args[2])
	replies := json.NewDecoder(link)
	own := endpoint{uint16(number(port, "lid")), uint32(qp.qp_num), uint32(region.rkey), uint64(uintptr(region.addr))}
	exchange := func() (peer endpoint) {
		check(json.NewEncoder(link).Encode(own) == nil && replies.Decode(&peer) == nil, "talk to the peer")
		return
	}
	peer := exchange()
	connect(qp, peer)
	exchange()

	buffer, pattern := unsafe.Slice((*byte)(region.addr), size), make([]byte, size)
	rand.New(rand.NewSource(1)).Read(pattern)
	if os.Args[1] != "serve" {
		var completion C.struct_ibv_wc
		copy(buffer, pattern)
		check(C.post_write(qp, region, C.uint64_t(peer.Address), C.uint32_t(peer.Key)) == 0, "post")
		for C.ibv_poll_cq(cq, 1, &completion) == 0 {
		}
		check(completion.status == C.IBV_WC_SUCCESS, "write")
	}
	exchange()
	check(bytes.Equal(buffer, pattern), "find the data")
	fmt.Println("bytes received:", 4*number(port, "counters/port_rcv_data"))
}
