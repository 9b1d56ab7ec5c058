package intercept

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"
)

// translate does what the kernel does with the rules for callers' addresses.
func translate(source netip.Addr, hopLimit int) (netip.Addr, bool) {
	family := familyOf(source)
	for _, r := range callersPart(family).chains[0].rules {
		if family.carrier().Contains(source) && slices.Contains(r, strconv.Itoa(hopLimit)) {
			bytes := source.AsSlice()
			bytes[0] = netip.MustParsePrefix(r[len(r)-1]).Addr().AsSlice()[0]
			return netip.AddrFromSlice(bytes)
		}
	}
	return source, false
}

func TestEveryCallerThatHasASourceHasARuleThatRestoresIt(t *testing.T) {
	restored := 0
	for first := range 256 {
		for _, caller := range []netip.Addr{
			netip.AddrFrom4([4]byte{byte(first), 254, 0, 9}),
			netip.AddrFrom16([16]byte{byte(first), 0x80, 15: 9}),
		} {
			source, hopLimit, ok := CallerSource(caller)
			if !ok {
				continue
			}
			restored++
			if got, _ := translate(source, hopLimit); got != caller || hopLimit < 1 || hopLimit > 255 {
				t.Errorf("%s is dialled from %s with the hop limit %d, and appears as %s", caller, source, hopLimit, got)
			}
		}
	}
	// All but 0/8, 127/8, 224/4 and ff00::/8.
	if want := 2*256 - 19; restored != want {
		t.Errorf("%d ranges are restored, want %d", restored, want)
	}
}

func TestAnAddressThatIsNoCallersHasNoSource(t *testing.T) {
	for _, text := range []string{"127.0.0.1", "::1", "::ffff:127.0.0.1", "0.1.2.3", "::", "224.0.0.1", "ff02::1", "255.255.255.255"} {
		if source, _, ok := CallerSource(netip.MustParseAddr(text)); ok {
			t.Errorf("%s is dialled from %s", text, source)
		}
	}
	if _, _, ok := CallerSource(netip.Addr{}); ok {
		t.Error("the zero address has a source")
	}
}
