/* The micro:bit's memory, which the MPS2 board also has. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K
}
ENTRY(on_reset)
SECTIONS {
    .text : {
        LONG(ORIGIN(RAM) + LENGTH(RAM))
        KEEP(*(.vectors))
        *(.text .text.* .rodata .rodata.*)
        . = ALIGN(8);
    } > FLASH
    .data : { data_start = .; *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss .bss.*) . = ALIGN(4); bss_end = .; } > RAM
    data_image = LOADADDR(.data);
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}
