"""Synthetic exports, laid out as the vendors document them."""

from functools import partial
from itertools import permutations

import pytest

from bayes_collab import InputError, Notice, read_log


def outcomes(log):
    return dict(zip(log["user"], log["reward"], strict=True))


@pytest.mark.parametrize(
    "header",
    [
        "sid,from,to,start_time,status,direction,answered_by",
        "Sid,From,To,StartTime,Status,Direction,AnsweredBy",
    ],
)
def test_twilio(write, header):
    time = '"Tue, 31 Aug 2010 20:36:29 +0000"'
    calls = [
        f"{time},completed,outbound-api,human",
        f"{time},completed,outbound-api,",
        f"{time},completed,outbound-api,machine_start",
        *(f"{time},{status},outbound-api," for status in ("busy", "no-answer", "failed")),
        *(
            f",{status},outbound-api,"
            for status in ("canceled", "queued", "ringing", "in-progress")
        ),
        f"{time},completed,inbound,",
    ]
    lines = [header, *(f"CA{n},+1666{n},+1555{n},{call}" for n, call in enumerate(calls))]
    log = read_log(write("\n".join(lines)), timezone="America/Los_Angeles")
    assert outcomes(log) == {f"+1555{n}": int(n < 2) for n in range(6)}
    assert set(log["arm"]) == {"13h09-14h52"}
    assert log["call_id"][0] == "CA0"
    assert log.attrs["left_out"] == {"never placed": 4, "inbound, so never placed": 1}


@pytest.mark.parametrize("parties", ["To", "From", "To,From", "From,To"])
def test_exotel(write, parties, recwarn):
    own_number = ",08040000000" * parties.count(",")
    statuses = ["completed", "busy", "no-answer", "failed", "canceled"]
    lines = [f"s{n},0987{n}{own_number},2026-03-04 09:00:00,{s}" for n, s in enumerate(statuses)]
    log = read_log(write("\n".join([f"Sid,{parties},StartTime,Status", *lines])))
    assert outcomes(log) == {"09870": 1, "09871": 0, "09872": 0, "09873": 0}
    assert log.attrs["left_out"] == {"never placed": 1}
    assert any("own line" in str(each.message) for each in recwarn) == (parties == "To,From")


def test_exotel_asks_when_either_party_could_be_the_person(write):
    path = write("To,From,StartTime,Status\n1,2,2026-03-04 09:00,busy\n3,4,2026-03-04 09:00,busy")
    with pytest.raises(InputError, match=r"'To' or 'From'.*--user-column"):
        read_log(path)
    assert read_log(path, user="From")["user"].tolist() == ["2", "4"]


@pytest.mark.parametrize("sid", ["Sid", "CallSid"])
def test_exotel_asks_when_a_missed_call_may_be_the_first_leg(write, sid):
    def export(origin, status, leg=None):
        header = f"{sid},From,To,PhoneNumberSid,StartTime,Status" + ",Leg2Status" * (
            leg is not None
        )
        ends = ("", "") if leg is None else (",completed", f",{leg}")
        rows = f"a,{origin},11,80,{T},completed{ends[0]}\nb,{origin},12,80,{T},{status}{ends[1]}"
        return write(f"{header}\n{rows}")

    for path in (export(99, "failed"), export(99, "busy", leg="")):
        with pytest.raises(InputError, match=r"line 3.*'From'.*Leg1Status.*--status"):
            read_log(path, skip_bad_rows=True)
    assert outcomes(read_log(export(99, "failed"), statuses={"failed": "not placed"})) == {"11": 1}
    assert outcomes(read_log(export(99, "completed"))) == {"11": 1, "12": 1}
    for path in (export(80, "busy"), export(99, "failed", leg="busy")):
        assert outcomes(read_log(path)) == {"11": 1, "12": 0}
    agents = write(f"Sid,From,To,StartTime,Status\na,98,11,{T},busy\nb,99,12,{T},busy")
    with pytest.raises(InputError, match="Leg1Status"):
        read_log(agents, user="To")
    assert outcomes(read_log(agents, user="From")) == {"98": 0, "99": 0}


@pytest.mark.parametrize("epoch", ["1773484200", "1773484200000"])
def test_kilkari(write, epoch):
    codes = [1001, 2001, 2002, 2003, 2005, 2000, 2004, 3001]
    lines = ["Msisdn,CallStartTime,CallStatus", *(f"9{code},{epoch},{code}" for code in codes)]
    log = read_log(write("\n".join(lines)), timezone="Asia/Kolkata")
    assert outcomes(log) == {"91001": 1, "92001": 0, "92002": 0, "92003": 0, "92005": 0}
    assert set(log["arm"]) == {"14h52-16h35"}
    assert log.attrs["left_out"] == {"never placed": 3}


@pytest.mark.parametrize("tail", ["", ',"1772614800.{n}"', ',"memo"', ',"1772614800.{n}",""'])
def test_asterisk(write, tail):
    line = (
        '"","100","098{n}","out","""Clinic"" <100>","SIP/a","SIP/b","Dial","SIP/x,30",'
        '"2026-03-04 09:00:00","","2026-03-04 09:01:00",60,40,"{status}","DOCUMENTATION"' + tail
    )
    statuses = ["ANSWERED", "NO ANSWER", "BUSY", "FAILED", "CONGESTION"]
    path = write("\n".join(line.format(n=n, status=status) for n, status in enumerate(statuses)))
    with pytest.raises(InputError, match="--file-timezone"):
        read_log(path, timezone="Asia/Kolkata")
    read = partial(read_log, path, file_timezone="UTC", timezone="Asia/Kolkata")
    log = read()
    assert set(log["time"].astype(str)) == {"2026-03-04 14:30:00"}
    assert outcomes(log) == {"0980": 1, "0981": 0, "0982": 0, "0983": 0}
    assert log.attrs["left_out"] == {"never placed": 1}
    assert ("call_id" in log and log["call_id"][0] == "1772614800.0") == ("{n}" in tail)
    assert read(message_length=159)["engaged"].tolist() == [1, 0, 0, 0]
    assert not read(message_length=160)["engaged"].any()


def asterisk_row(dst, status, call="1772614800.1"):
    return f",100,{dst},out,,a,b,Dial,x,2026-03-04 09:00:00,,,60,40,{status},DOCUMENTATION,{call}\n"


@pytest.mark.parametrize("legs", list(permutations(["NO ANSWER", "FAILED", "ANSWERED"])))
def test_asterisk_legs_are_one_answered_call_in_any_order(write, legs):
    others = asterisk_row("s", "ANSWERED", "1772614800.2") + asterisk_row("0982", "CANCEL")
    path = write("".join(asterisk_row("0981", status) for status in legs) + others)
    log = read_log(path, file_timezone="Asia/Kolkata")
    assert log[["user", "reward", "unreachable"]].to_numpy().tolist() == [
        ["0981", 1, 0],
        ["0982", 0, 0],
    ]
    assert log.attrs["left_out"] == {"another leg of the same call": 2, "'dst' is not a person": 1}


def call_file_row(number, status, channel="Local/{}@out-0001;1", dst="s"):
    start, call = "2026-03-04 09:00:00", f"1772614800.{number}"
    channel = channel.format(number)
    return f",100,{dst},out,,{channel},,Playback,x,{start},,,60,40,{status},DOCUMENTATION,{call}\n"


@pytest.mark.parametrize("channel", ["Local/{}@out-0001;1", "DAHDI/i1/{}-1f", "SIP/trunk/{}"])
def test_the_misses_of_asterisk_call_files_are_never_left_out(write, channel):
    text = call_file_row("9811", "ANSWERED", channel, "9811") + call_file_row(
        "9812", "BUSY", channel
    )
    read = partial(read_log, file_timezone="Asia/Kolkata")
    with pytest.raises(InputError, match=r"line 2.*'s' names nobody.*--user-column.*channel"):
        read(write(text), skip_bad_rows=True)
    text += call_file_row("9812", "BUSY", "Local/{}@out-0001;2", "9812")
    log = read(write(text), user="channel")
    assert (outcomes(log), len(log)) == ({"9811": 1, "9812": 0}, 2)
    with pytest.raises(InputError, match="no phone number"):
        read(write(call_file_row("9811", "BUSY", "SIP/trunk-00000001")), user="channel")


@pytest.mark.parametrize("missed", ["{n},,no-answer", ",2026-03-04 09:00,no-answer"])
def test_bad_rows_are_not_skipped_if_they_are_the_misses(write, missed):
    rows = [f"{n},2026-03-04 09:00,{'busy' if n < 3 else 'completed'}" for n in range(20)]
    rows = ["To,StartTime,Status", *rows, *(missed.format(n=n) for n in range(20))]
    with pytest.raises(InputError, match=r"20 bad rows.*from 42% to 85%"):
        read_log(write("\n".join(rows)), skip_bad_rows=True)
    assert len(read_log(write("\n".join(rows[:22])), skip_bad_rows=True)) == 20


def test_an_export_with_no_misses_is_pointed_out(write):
    with pytest.warns(Notice, match="all 50 calls were answered"):
        read_log(write("user,arm,status\n" + "".join(f"{n},x,completed\n" for n in range(50))))


def test_rapidpro_says_how_many_attempts_its_rows_have_lost(write):
    calls = ["11,D,N,2", "12,F,N,3", "13,E,B,1", "14,D,,0"]
    header = "contact_id,status,error_reason,error_count,created_on"
    path = write("\n".join([header, *(f"{call},{Z}" for call in calls)]))
    with pytest.warns(Notice, match=r"'error_count' shows 5 earlier attempt\(s\)"):
        assert "5 earlier" in read_log(path, timezone="Asia/Kolkata").attrs["summary"]


def test_vicidials_own_statuses(write):
    words = ["SVYHU", "SVYREC", "SVYCLM", "PDROP", "ADCT", "AMDXFR", "AFTHRS"]
    rows = (f"{T},{n},{word}" for n, word in enumerate(words))
    log = read_log(write("\n".join(["call_date,phone_number_dialed,status", *rows])))
    assert log["reward"].tolist() == [1, 1, 1, 1, 0, 0]
    assert log["unreachable"].tolist() == [0, 0, 0, 0, 1, 0]


# Each export has: a call answered by 11, one missed by 12, and rows that are no call to anyone.
T, Z = "2026-03-04 09:00:00", "2026-03-04T03:30:00Z"
UUID = "0b1c2d3e-0000-4000-8000-00000000000"
VENDORS = {
    "Twilio": f"""sid,parent_call_sid,from,to,start_time,status,direction
        CA1,,99,11,{Z},completed,trunking-terminating
        CA2,,99,12,{Z},no-answer,outbound-api
        CA3,,99,13,{Z},initiated,outbound-api
        CA4,,14,99,{Z},completed,trunking-originating
        CA5,CA4,14,15,{Z},completed,outbound-dial""",
    "Exotel": f"""Sid,From,To,StartTime,Status,Details.Leg1Status,Details.Leg2Status
        a,99,11,{T},completed,completed,completed
        b,99,12,{T},completed,completed,no-answer
        c,99,13,{T},no-answer,no-answer,""",
    "Exotel dashboard": f"""From,To,StartTime,Status,Direction
        99,11,{T},Completed,outbound-dial
        99,12,{T},Missed call,outbound-dial
        99,13,{T},Missed call,inbound""",
    "Exotel campaign": f"""campaign_sid,call_sid,number,from,date_created,status
        c,a,11,99,2026-03-04T09:00:00+05:30,completed
        c,b,12,99,2026-03-04T09:00:00+05:30,no-answer
        c,c,13,99,{Z},canceled""",
    "Call Type": f"""Phone,Call Time,Call Type,Status
        11,{T},Outgoing,Answered
        12,{T},Outgoing,Busy
        13,{T},Incoming Call,Answered""",
    "Vicidial with inbound calls": f"""call_date,phone_number_dialed,status,alt_dial
        {T},11,PM,NONE
        {T},12,NA,X1
        {T},13,SALE,0.00
        {T},14,OWN,12""",
    "Amazon Connect with chats": f"""Channel,CustomerEndpoint.Address,InitiationTimestamp,\
ConnectedToSystemTimestamp,DisconnectReason
        VOICE,11,{Z},{Z},CUSTOMER_DISCONNECT
        VOICE,12,{Z},,TELECOM_BUSY
        CHAT,13,{Z},{Z},CUSTOMER_DISCONNECT
        TASK,,{Z},,EXPIRED""",
    "Vonage": f"""uuid,conversation_uuid,from.number,to.number,status,direction,start_time
        a,CON-a,99,11,completed,outbound,{Z}
        b,CON-b,99,12,timeout,outbound,{Z}
        c,CON-c,99,13,started,outbound,{Z}""",
    "Plivo": f"""call_uuid,to_number,call_direction,initiation_time,answer_time,hangup_cause_name
        a,11,outbound,{T}+05:30,{T}+05:30,Normal Hangup
        b,12,outbound,{T}+05:30,,No Answer
        c,99,inbound,{T}+05:30,{T}+05:30,End Of XML Instructions""",
    "Vicidial": f"""call_date\tphone_number_dialed\tstatus\tuser\tphone_number\tlead_id
        {T}\t11\tPM\tVDAD\t11\t1
        {T}\t12\tNA\tVDAD\t12\t2
        {T}\t13\tDNCL\tVDAD\t13\t3""",
    "RapidPro": f"""contact_id,direction,status,error_reason,created_on,started_on
        11,O,D,,{Z},{Z}
        12,O,F,N,{Z},
        13,O,E,P,{Z},
        14,I,D,,{Z},{Z}""",
    "Amazon Connect": """ContactId,CustomerEndpoint.Address,InitiationMethod,InitiationTimestamp,\
ConnectedToSystemTimestamp,DisconnectReason,AnsweringMachineDetectionStatus
        a,11,API,2026-03-04 03:30,2026-03-04 03:31,CUSTOMER_DISCONNECT,HUMAN_ANSWERED
        b,12,API,2026-03-04 03:30,2026-03-04 03:31,CONTACT_FLOW_DISCONNECT,VOICEMAIL_BEEP
        c,13,INBOUND,2026-03-04 03:30,2026-03-04 03:31,CUSTOMER_DISCONNECT,""",
    "FreeSWITCH": f"""Clinic,99,11,default,{T},{T},{T},60,40,NORMAL_CLEARING,{UUID}1,,,PCMU,PCMU
        Clinic,99,12,default,{T},,{T},20,0,NORMAL_CLEARING,{UUID}2,,,PCMU,PCMU
        Clinic,99,13,default,{T},,{T},0,0,UNALLOCATED_NUMBER,{UUID}3,,,,""",
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_each_vendor_gives_the_people_called_at_the_local_time(write, vendor):
    log = read_log(write(VENDORS[vendor]), timezone="Asia/Kolkata")
    assert outcomes(log) == {"11": 1, "12": 0}
    assert set(log["time"].astype(str)) == {T}
    assert sum(log.attrs["left_out"].values()) >= 1


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (f"contact_urn,status,created_on\n11,F,{Z}", "F"),
        (f"destination_number,start_stamp,hangup_cause\n11,{T},NORMAL_CLEARING", "NORMAL_CLEARING"),
    ],
)
def test_what_a_vendor_leaves_open_is_asked(write, text, word):
    with pytest.raises(InputError, match=rf"'{word}' \(1 row\).*--status"):
        read_log(write(text), timezone="Asia/Kolkata")


def test_a_programmes_own_words_are_listed_and_never_skipped(write):
    words = ["completed"] + ["rang out"] * 3 + ["DC", "voicemail", "test call"]
    path = write("user,arm,status\n" + "".join(f"u{n},x,{w}\n" for n, w in enumerate(words)))
    listed = r"line 3.*'rang out' \(3 rows\), 'DC' \(1 row\), 'test call' .*'voicemail'.*--status"
    with pytest.raises(InputError, match=listed) as error:
        read_log(path, skip_bad_rows=True)
    assert "skip" not in str(error.value).removeprefix(str(path))
    statuses = {"Rang-Out": "unanswered", "DC": "unreachable", "test call": "not placed"}
    log = read_log(path, statuses=statuses | {"voicemail": "answered"})
    assert log["reward"].tolist() == [1, 0, 0, 0, 0, 1]
    assert log["unreachable"].tolist() == [0, 0, 0, 0, 1, 0]


def test_a_programmes_own_codes_are_not_skipped_either(write):
    path = write("user,arm,status\n" + "a,x,1\na,x,2\na,x,3\n" * 10)
    with pytest.raises(InputError, match=r"'2' \(10 rows\), '3' \(10 rows\)"):
        read_log(path, skip_bad_rows=True)
    assert read_log(path, statuses={2: "unanswered", "3.0": "not placed"})["reward"].mean() == 0.5


def test_unreachable_is_absent_unless_the_file_says(write):
    assert "unreachable" not in read_log(write("user,arm,status\na,x,busy\n"))
    kilkari = "Msisdn,CallStartTime,CallStatus\n1,1773484200,2002\n"
    for text, expected in ((kilkari, [0]), (kilkari + "2,1773484200,2003\n", [0, 1])):
        assert read_log(write(text), timezone="UTC")["unreachable"].tolist() == expected
    flags = write("user,arm,reward,unreachable\na,x,0,1\na,x,0,0\na,x,1,\n")
    assert read_log(flags)["unreachable"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("unit", [1, 1000])
def test_kilkari_engagement_is_how_long_the_message_played(write, unit):
    start = 1773484200
    rows = [f"{s},{start},1001,{start * unit},{(start + s) * unit},500\n" for s in (30, 31)]
    header = "Msisdn,CallStartTime,CallStatus,MsgPlayStartTime,MsgPlayEndTime,Duration\n"
    path = write(header + "".join(rows) + f"9,{start},2002,,,0\n")
    assert read_log(path, timezone="UTC", message_length=120)["engaged"].tolist() == [0, 1, 0]


def test_exotel_engagement_is_the_conversation_and_not_the_ringing(write):
    path = write(f"To,StartTime,Status,Duration,Details.ConversationDuration\n1,{T},completed,50,8")
    assert read_log(path, message_length=120)["engaged"].tolist() == [0]
