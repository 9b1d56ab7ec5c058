package sim

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/outrigger-mesh/outrigger/lb"
)

// share is a backend, by its place in the list, and the part of it that a caller's subset covers.
type share struct {
	backend int
	weight  float64
}

// A subsetter is a baseline's rule for which backends a caller uses.
type subsetter func(caller place, pods []lb.Backend) []share

func (s subsetter) places(caller place, pods []lb.Backend) []int {
	var places []int
	for _, one := range s(caller, pods) {
		places = append(places, one.backend)
	}
	return places
}

var fullMesh subsetter = func(_ place, pods []lb.Backend) []share {
	all := make([]share, len(pods))
	for i := range all {
		all[i] = share{i, 1}
	}
	return all
}

func finagleAperture(window int) subsetter {
	return func(caller place, pods []lb.Backend) []share {
		order := fullMesh(caller, pods)
		count, replicas := len(pods), caller.replicas
		units := (min(window, count)*replicas + count - 1) / count
		if window == 0 || units >= replicas {
			return order
		}
		hashes := make([]uint64, count)
		for i := range pods {
			hashes[i] = lb.HashKey(pods[i].ID)
		}
		slices.SortFunc(order, func(x, y share) int { return cmp.Compare(hashes[x.backend], hashes[y.backend]) })

		var subset []share
		from, to := caller.index*count, (caller.index+units)*count
		for i := from / replicas; i*replicas < to; i++ {
			weight := float64(min(to, (i+1)*replicas)-max(from, i*replicas)) / float64(replicas)
			if len(subset) == count {
				subset[0].weight += weight
			} else {
				subset = append(subset, share{order[i%count].backend, weight})
			}
		}
		return subset
	}
}

const lotSize = 10

// rocksteadier reads a row across backend lots, which it visits in van der Corput order from the
// caller lot's own position and shuffles with the caller lot as seed.
func rocksteadier(window int) subsetter {
	// Neighbouring callers start on rows far apart, so a lot that is not full still spreads.
	rows := [lotSize]int{0, 8, 2, 4, 6, 1, 9, 5, 3, 7}
	return func(caller place, pods []lb.Backend) []share {
		if window == 0 || window >= len(pods) {
			return fullMesh(caller, pods)
		}
		callerLot := uint64(caller.ordinal / lotSize)
		lots := make([]int, (len(pods)+lotSize-1)/lotSize)
		shuffles := make([][]int, len(lots))
		random := rand.New(rand.NewPCG(callerLot, 0))
		for i := range lots {
			lots[i], shuffles[i] = i, random.Perm(lotSize)
		}
		slices.SortFunc(lots, func(x, y int) int { return cmp.Compare(bits.Reverse(uint(x)), bits.Reverse(uint(y))) })
		first, rest := bits.Mul64(bits.Reverse64(callerLot), uint64(len(lots)))
		start := int(first + min(rest, 1))

		var subset []share
		for step := 0; len(subset) < window; step++ {
			lot := lots[(start+step)%len(lots)]
			row := (rows[caller.ordinal%lotSize] + step/len(lots)) % lotSize
			if backend := lot*lotSize + shuffles[lot][row]; backend < len(pods) {
				subset = append(subset, share{backend, 1})
			}
		}
		return subset
	}
}
