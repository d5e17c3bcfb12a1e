# The critical section of a RISC-V core in machine mode: all that the library needs to link.
    .equ INTERRUPTS_ON, 8
    .globl rsl_critical_enter, rsl_critical_exit

rsl_critical_enter:
    csrrci a0, mstatus, INTERRUPTS_ON
    ret

rsl_critical_exit:
    andi a0, a0, INTERRUPTS_ON
    csrs mstatus, a0
    ret
