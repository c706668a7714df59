// What a Go program without cgo finds of its host.
//
//	go_facts                 its name, its interfaces, and the address of n3
//	go_facts exec COMMAND... runs it as a child, in the directory that GO_FACTS_DIR names
//	go_facts signalled       asks again and again, from several threads, in a hail of signals
//	go_facts time PATH       microseconds to open and close it
//	go_facts nothing
package main

import (
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func facts() string {
	var text strings.Builder
	fmt.Fprintln(&text, "name:", must(os.Hostname()))
	for _, one := range must(net.Interfaces()) {
		if strings.HasPrefix(one.Name, "ib") {
			fmt.Fprintln(&text, "interface:", one.Name, one.MTU, len(one.HardwareAddr), must(one.Addrs()))
		}
	}
	fmt.Fprintln(&text, "n3:", must(net.LookupHost("n3")))
	for _, path := range must(filepath.Glob("/sys/class/net/ib*/device/infiniband/*/node_desc")) {
		fmt.Fprint(&text, "description: ", string(must(os.ReadFile(path))))
	}
	return text.String()
}

func descriptors() int {
	return len(must(os.ReadDir("/proc/self/fd")))
}

func signalled() {
	expected, before := facts(), descriptors()
	var askers sync.WaitGroup
	for i := 0; i < 3; i++ {
		askers.Add(1)
		go func() {
			runtime.LockOSThread()
			go func(thread int) {
				for syscall.Tgkill(os.Getpid(), thread, syscall.SIGURG) == nil {
					time.Sleep(50 * time.Microsecond)
				}
			}(syscall.Gettid())
			for round := 0; round < 30; round++ {
				if got := facts(); got != expected {
					log.Fatalf("expected:\n%sgot:\n%s", expected, got)
				}
			}
			askers.Done()
		}()
	}
	askers.Wait()
	fmt.Println("descriptors gained:", descriptors()-before)
}

func timeOpens(path string) float64 {
	const opens = 100
	best := math.Inf(1)
	for round := 0; round < 100; round++ {
		start := time.Now()
		for i := 0; i < opens; i++ {
			syscall.Close(must(syscall.Open(path, syscall.O_RDONLY, 0)))
		}
		best = math.Min(best, time.Since(start).Seconds())
	}
	return best * 1e6 / opens
}

func main() {
	switch words := append(os.Args[1:], ""); words[0] {
	case "exec":
		child := exec.Command(os.Args[2], os.Args[3:]...)
		child.Dir, child.Stdout, child.Stderr = os.Getenv("GO_FACTS_DIR"), os.Stdout, os.Stderr
		must(0, child.Run())
	case "signalled":
		signalled()
	case "time":
		fmt.Printf("%.3f\n", timeOpens(words[1]))
	case "nothing":
	default:
		fmt.Print(facts())
	}
}
