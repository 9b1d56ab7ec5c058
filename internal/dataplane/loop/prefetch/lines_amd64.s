#include "textflag.h"

// func lines(p unsafe.Pointer, size uintptr)
TEXT ·lines(SB), NOSPLIT, $0-16
	MOVQ  p+0(FP), AX
	TESTQ AX, AX
	JZ    done
	MOVQ  size+8(FP), BX
	ADDQ  AX, BX
	ANDQ  $~63, AX

next:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	CMPQ       AX, BX
	JB         next

done:
	RET
